apiVersion: v2
name: sluice
description: Paced, fair and timed pod network set-up, around any CNI or on Open vSwitch
type: application
keywords: [cni, networking, open-vswitch]
# The coming release. make dist gives the packaged chart its tag's version, and the images of that version.
version: 0.3.0
appVersion: latest
