package cli

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/sys/logfile"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/timing"
)

type logFile struct {
	name string
	info fs.FileInfo // nil for standard input
	io.ReadCloser
}

type logFiles []logFile

// openLogs opens every file before any is read, so that a rotation meanwhile
// loses nothing. A file that is named twice, as by "timing.jsonl*", counts once.
func openLogs(paths []string, confDir string, stdin io.Reader) (logFiles, error) {
	if len(paths) == 0 {
		paths = []string{nodeConfig(confDir).LogFile}
		if len(logfile.Files(paths[0])) == 0 {
			return nil, fmt.Errorf("there is no timing log at %s: it appears with the first pod after \"sluicectl install\"; to read another, name it, or - for standard input; for a whole cluster, pass --cluster", paths[0])
		}
	}
	var logs logFiles
	for _, path := range paths {
		if path == "-" {
			logs = append(logs, logFile{name: "standard input", ReadCloser: io.NopCloser(stdin)})
			continue
		}
		names := filesOf(path)
		if len(names) == 0 {
			return logs, fmt.Errorf("there is no timing log at %s: check the name", path)
		}
		for _, name := range names {
			if err := logs.open(name); err != nil {
				return logs, err
			}
		}
	}
	return logs, nil
}

// filesOf returns the files of a log, or of every log in a folder.
func filesOf(path string) (names []string) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return logfile.Files(path)
	}
	if names = logfile.Files(filepath.Join(path, filepath.Base(metaconfig.DefaultLogFile))); len(names) > 0 {
		return names
	}
	entries, _ := os.ReadDir(path) // the caller reports that there is no log
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".jsonl" {
			names = append(names, logfile.Files(filepath.Join(path, entry.Name()))...)
		}
	}
	return names
}

// underMultus reports whether the node's runtime calls Multus.
func underMultus(confDir string) bool {
	folder, err := conflist.Read(confDir)
	return err == nil && folder.Multus() != nil
}

func (logs *logFiles) open(name string) error {
	if logs.include(name) {
		return nil
	}
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	info, err := f.Stat()
	*logs = append(*logs, logFile{name, info, f})
	return err
}

// nodeConfig says where the node keeps its log and its run folder. A config that is
// missing, or only for root to read, most likely has them in the usual places.
func nodeConfig(confDir string) *metaconfig.Config {
	if folder, err := conflist.Read(confDir); err == nil {
		if file := folder.Sluice(); file != nil && file.Err == nil {
			if config, _ := file.List.Wrapper(); config != nil {
				return config
			}
		}
	}
	return &metaconfig.Config{LogFile: metaconfig.DefaultLogFile, RunDir: metaconfig.DefaultRunDir}
}

func (logs logFiles) include(path string) bool {
	info, err := os.Stat(path)
	return err == nil && slices.ContainsFunc(logs, func(l logFile) bool { return os.SameFile(l.info, info) })
}

func (logs logFiles) close() {
	for _, l := range logs {
		_ = l.Close() // they were only read
	}
}

// read gives up when ctx ends, even in a read of standard input. After that
// yield may still be called.
func (logs logFiles) read(ctx context.Context, yield func(timing.Record)) (report.Input, error) {
	var input report.Input
	done := make(chan error, 1)
	go func() {
		var err error
		for _, l := range logs {
			err = errors.Join(err, l.read(&input, yield))
		}
		done <- err
	}()
	select {
	case err := <-done:
		return input, err
	case <-ctx.Done():
		return report.Input{}, ctx.Err()
	}
}

func (l logFile) read(input *report.Input, yield func(timing.Record)) error {
	if !strings.HasSuffix(l.name, ".gz") {
		return input.Read(l.name, l, yield)
	}
	unzipped, err := gzip.NewReader(l)
	if err != nil {
		return fmt.Errorf("reading %s: %w", l.name, err)
	}
	return input.Read(l.name, unzipped, yield)
}
