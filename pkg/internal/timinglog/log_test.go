package timinglog

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-cni/sluice/pkg/internal/sys/logfile"
	"github.com/sluice-cni/sluice/pkg/timing"
)

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// appendAll returns what is then in each file, with a record shown as its network.
func appendAll(t *testing.T, l Log, networks ...string) (files []string) {
	t.Helper()
	for _, network := range networks {
		if err := l.Append(timing.Record{Network: network}); err != nil {
			t.Fatal(err)
		}
	}
	for _, path := range logfile.Files(l.Path) {
		data, _ := os.ReadFile(path)
		shown := filepath.Base(path) + ":"
		for line := range strings.Lines(string(data)) {
			r := timing.Record{Network: strings.TrimSpace(line)}
			_ = json.Unmarshal([]byte(line), &r)
			shown += " " + r.Network
		}
		files = append(files, shown)
	}
	return files
}

func TestRotationKeepsTheNewestAndSparesOtherFiles(t *testing.T) {
	l := Log{Path: filepath.Join(t.TempDir(), "log"), MaxBytes: 300, MaxFiles: 2}
	others := []string{".20260102", ".1.gz", ".01", "2"}
	for _, suffix := range append(others, ".7") { // .7 is from a larger MaxFiles
		write(t, l.Path+suffix, "kept")
	}
	got := appendAll(t, l, strings.Split("abcdefg", "")...)
	if diff := cmp.Diff([]string{"log.2: c d", "log.1: e f", "log: g"}, got); diff != "" {
		t.Errorf("the files (-want +got):\n%s", diff)
	}
	for _, suffix := range others {
		if _, err := os.Stat(l.Path + suffix); err != nil {
			t.Error(err)
		}
	}
}

func TestHalfALineDoesNotSpoilTheNextRecord(t *testing.T) {
	l := Log{Path: filepath.Join(t.TempDir(), "log"), MaxBytes: 1 << 20, MaxFiles: 1}
	write(t, l.Path, `{"v":1,"ti`)
	if diff := cmp.Diff([]string{`log: {"v":1,"ti a`}, appendAll(t, l, "a")); diff != "" {
		t.Errorf("the files (-want +got):\n%s", diff)
	}
}

func TestALogThatCannotRotateGrows(t *testing.T) {
	l := Log{Path: filepath.Join(t.TempDir(), "log"), MaxBytes: 1, MaxFiles: 1}
	if err := os.MkdirAll(l.Path+".1/in-the-way", 0o700); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]string{"log.1:", "log: a b"}, appendAll(t, l, "a", "b")); diff != "" {
		t.Errorf("the files (-want +got):\n%s", diff)
	}
}
