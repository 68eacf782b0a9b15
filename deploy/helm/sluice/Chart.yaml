apiVersion: v2
name: sluice
description: Paced, fair and timed pod network set-up, around any CNI or on Open vSwitch
type: application
version: 0.0.0 # make dist sets it
