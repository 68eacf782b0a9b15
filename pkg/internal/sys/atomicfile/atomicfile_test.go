package atomicfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestWriteReplacesTheFileUnderAReader(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.conflist")
	if err := Write(path, []byte("old"), 0o600); err != nil {
		t.Fatal(err)
	}
	reader, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reader.Close() }()
	if err := Write(path, []byte("new"), 0o666); err != nil {
		t.Fatal(err)
	}
	before, _ := io.ReadAll(reader)
	after, _ := os.ReadFile(path)
	if string(before) != "old" || string(after) != "new" {
		t.Errorf("the reader got %q and the file has %q", before, after)
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o666 {
		t.Errorf("got %v, %v; want mode 0666 whatever the umask", info, err)
	}
}

func TestFailedWriteLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "folder")
	if err := os.Mkdir(path, 0o755); err != nil {
		t.Fatal(err)
	}
	if Write(path, []byte("text"), 0o644) == nil {
		t.Error("a folder was replaced")
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the folder holds %v", entries)
	}
}

func TestTarget(t *testing.T) {
	for name, want := range map[string]string{".sluice8812": "sluice", ".a.conflist7": "a.conflist", ".sluice": "", "sluice1": ""} {
		if got, ok := Target(name); ok != (want != "") || ok && got != want {
			t.Errorf("Target(%q) = %q, %v; want %q", name, got, ok, want)
		}
	}
}

func TestWriteIfChecksWhenOnlyTheRenameIsLeft(t *testing.T) {
	dir := t.TempDir()
	err := WriteIf(filepath.Join(dir, "a.conflist"), []byte("new"), 0o600, func() error {
		temporary, _ := filepath.Glob(dir + "/.a.conflist*")
		if len(temporary) != 1 {
			return fmt.Errorf("it has the temporary files %q", temporary)
		}
		data, _ := os.ReadFile(temporary[0])
		return errors.New(string(data))
	})
	if left, _ := os.ReadDir(dir); err == nil || err.Error() != "new" || len(left) > 0 {
		t.Errorf("got %v, and the files %v", err, left)
	}
}
