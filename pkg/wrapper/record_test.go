package wrapper

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/timing"
)

// In a burst the runtime is slow to send the config, which is not our time.
func TestTheClockStartsOnceTheConfigHasCome(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	stdin, runtime := io.Pipe()
	var sent time.Time
	go func() {
		_, _ = fmt.Fprintf(runtime, `{"logFile":%q}`, log)
		time.Sleep(10 * time.Millisecond)
		sent = time.Now().Truncate(time.Microsecond)
		_ = runtime.Close()
	}()
	Main([]string{"CNI_COMMAND=GC"}, stdin, io.Discard, io.Discard)

	line, _ := os.ReadFile(log)
	var r timing.Record
	if err := json.Unmarshal(line, &r); err != nil || r.Time.Before(sent) {
		t.Errorf("the config came at %v, and the record is %s (%v)", sent, line, err)
	}
}
