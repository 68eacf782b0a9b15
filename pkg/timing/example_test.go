package timing_test

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sluice-cni/sluice/pkg/timing"
)

// A call that is killed may leave half a line, so a reader passes over what is not JSON.
func ExampleRecord() {
	const log = `{"v":1,"command":"ADD","podName":"web-0","queueMs":0.5,"delegates":[{"type":"bridge","ms":21}],"totalMs":22,"outcome":"ok"}
{"v":1,"command":"ADD","podNa
{"v":1,"command":"ADD","podName":"web-7","queueMs":900.5,"paceMs":900,"delegates":[{"type":"bridge","ms":30}],"totalMs":931,"outcome":"ok"}
`
	for line := range strings.Lines(log) {
		var r timing.Record
		if json.Unmarshal([]byte(line), &r) != nil || r.V != timing.Version {
			continue
		}
		fmt.Printf("%s was held for %g ms, and its network took %g ms\n", r.PodName, r.PaceMs, r.UnpacedMs())
	}
	// Output:
	// web-0 was held for 0 ms, and its network took 22 ms
	// web-7 was held for 900 ms, and its network took 31 ms
}
