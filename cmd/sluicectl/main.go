// Command sluicectl installs Sluice on a node and shows what it is doing.
package main

import (
	"os"

	"github.com/sluice-cni/sluice/pkg/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }
