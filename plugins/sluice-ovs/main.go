// Sluice-ovs is a CNI plugin that connects pods through Open vSwitch.
package main

import (
	"os"

	"github.com/sluice-cni/sluice/pkg/ovsplugin"
)

func main() { os.Exit(ovsplugin.Main(os.Environ(), os.Stdin, os.Stdout, os.Stderr)) }
