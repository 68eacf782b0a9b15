// Sluice is a CNI meta-plugin that lets pods through its delegates a few at a
// time, in a fair order, and records where each one's time went.
package main

import (
	"os"

	"github.com/sluice-cni/sluice/pkg/wrapper"
)

func main() { os.Exit(wrapper.Main(os.Environ(), os.Stdin, os.Stdout, os.Stderr)) }
