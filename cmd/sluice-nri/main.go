// Sluice-nri paces containers on a node that has no agent. "sluicectl install" gives it to the runtime.
package main

import (
	"os"

	"github.com/sluice-cni/sluice/pkg/nriplugin"
)

func main() { os.Exit(nriplugin.Main(os.Stderr)) }
