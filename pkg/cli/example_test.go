package cli_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/sluice-cni/sluice/pkg/cli"
)

// A program can run any sluicectl command in its own process, and read its JSON.
func ExampleMain() {
	timingLog := `{"v":1,"time":"2026-01-02T15:04:05Z","command":"ADD","podNamespace":"shop","podName":"web","outcome":"ok","totalMs":42}` + "\n"

	var stdout bytes.Buffer
	status := cli.Main([]string{"report", "--json", "-"}, strings.NewReader(timingLog), &stdout, os.Stderr)

	var report struct{ Verdict string }
	if err := json.Unmarshal(stdout.Bytes(), &report); err != nil {
		log.Fatal(err)
	}
	fmt.Println("exit status:", status)
	fmt.Println("is the network why pods are slow?", report.Verdict)
	// Output:
	// exit status: 0
	// is the network why pods are slow? no
}
