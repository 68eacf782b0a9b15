package agent_test

import (
	"fmt"
	"os"

	"github.com/sluice-cni/sluice/pkg/agent"
)

// Main is the whole of sluice-agent, so a program of your own can embed it. With
// no arguments it would run until SIGTERM.
func ExampleMain() {
	status := agent.Main([]string{"--version"}, os.Stdout, os.Stderr)
	fmt.Println("exit status:", status)
	// Output:
	// sluice-agent devel
	// exit status: 0
}
