// Sluice-standin is a CNI plugin that connects nothing. The benchmark uses it
// as its floor, and in place of plugins that wait or take much memory. It is a
// program of its own so that it starts as fast as a Go plugin can.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"time"
)

func main() {
	var config struct {
		CNIVersion string `json:"cniVersion"`
		WaitMs     int    `json:"waitMs"`
		MemoryMB   int    `json:"memoryMB"`
	}
	if err := json.NewDecoder(os.Stdin).Decode(&config); err != nil {
		fmt.Printf(`{"code":6,"msg":%q}`, "sluice-standin is for sluicectl bench to run: "+err.Error())
		os.Exit(1)
	}
	memory := make([]byte, max(0, config.MemoryMB)*1e6)
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
	time.Sleep(time.Duration(config.WaitMs) * time.Millisecond)
	runtime.KeepAlive(memory)
	if os.Getenv("CNI_COMMAND") == "ADD" {
		fmt.Printf(`{"cniVersion":%q}`, config.CNIVersion)
	}
}
