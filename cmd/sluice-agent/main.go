// Command sluice-agent is Sluice's node daemon. No CNI call needs it to be running.
package main

import (
	"os"

	"github.com/sluice-cni/sluice/pkg/agent"
)

func main() { os.Exit(agent.Main(os.Args[1:], os.Stdout, os.Stderr)) }
