# dist.sh runs nfpm in a folder that layout.sh has filled.
name: sluice
arch: ${PACKAGE_ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: net
maintainer: The Sluice project
license: Apache-2.0
description: |-
  Fair, bounded and timed pod network set-up for Kubernetes nodes
  A CNI meta-plugin, an Open vSwitch network, a node agent and sluicectl.
  The package leaves the node's network alone until "sluicectl install" is run.
contents:
  - { src: usr/lib/sluice, dst: /usr/lib/sluice, type: tree }
  - { src: usr/share/doc/sluice, dst: /usr/share/doc/sluice, type: tree }
  - { src: ../lib/sluice/sluicectl, dst: /usr/bin/sluicectl, type: symlink, file_info: { mode: 0777 } }
  - { src: ../lib/sluice/sluicectl, dst: /usr/bin/kubectl-sluice, type: symlink, file_info: { mode: 0777 } }
  - { src: ../lib/sluice/sluice-agent, dst: /usr/bin/sluice-agent, type: symlink, file_info: { mode: 0777 } }
  - { src: usr/lib/systemd/system/sluice-agent.service, dst: /usr/lib/systemd/system/sluice-agent.service }
scripts:
  postinstall: postinstall.sh
  preremove: preremove.sh
rpm:
  buildhost: sluice
overrides:
  deb:
    recommends: [openvswitch-switch]
  rpm:
    recommends: [openvswitch]
