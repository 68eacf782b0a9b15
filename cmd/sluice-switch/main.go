// Command sluice-switch runs Open vSwitch in a pod, on a node that has none of its own.
package main

import (
	"os"

	"github.com/sluice-cni/sluice/pkg/vswitch"
)

func main() { os.Exit(vswitch.Main(os.Args[1:], os.Stdout, os.Stderr)) }
