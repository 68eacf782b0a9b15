package timinglog

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/sluice-cni/sluice/pkg/timing"
)

// maxLine is far more than any record takes. Longer lines count as damaged.
const maxLine = 1 << 20

// A Tail remembers how far each file of a log has been read. It is not safe
// for concurrent use.
type Tail struct {
	Path     string
	MaxFiles int       // how many rotated files the writers keep
	Since    time.Time // calls that had ended by then are passed over

	Record  func(timing.Record)
	Damaged func() // called for each line that is no record

	// Files stay open while they are part of the log, so their inode numbers
	// cannot be reused and identify them under any name.
	files   []*file // oldest first
	started bool
	buf     *bufio.Reader
}

type file struct {
	*os.File
	info   fs.FileInfo
	offset int64
}

// Drain reports the records written since the last call, oldest first. A log
// that does not exist is an empty one.
func (t *Tail) Drain() error {
	present, err := t.scan()
	if err != nil {
		return fmt.Errorf("read the timing log: %w", err)
	}
	for _, f := range t.files {
		if !slices.Contains(present, f) {
			err = errors.Join(err, t.read(f), f.Close())
		}
	}
	t.files = present
	for _, f := range present {
		err = errors.Join(err, t.read(f))
	}
	t.started = true
	return err
}

// Close releases the log's files.
func (t *Tail) Close() {
	for _, f := range t.files {
		_ = f.Close() // only read
	}
	t.files = nil
}

// scan lists the log's files, oldest first. It looks from the newest name to
// the oldest, which is the way that rotation moves files: a rotation under way
// can then show a file twice, but cannot hide one.
func (t *Tail) scan() ([]*file, error) {
	var present []*file
	for i := range t.MaxFiles + 1 {
		name := t.Path
		if i > 0 {
			name = numbered(t.Path, i)
		}
		f, err := t.open(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		present = append(slices.DeleteFunc(present, func(g *file) bool { return g == f }), f)
	}
	slices.Reverse(present)
	return present, nil
}

// open returns the file that has this name now, and adds it to t.files if it is new.
func (t *Tail) open(name string) (*file, error) {
	opened, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a pipe would block
	if err != nil {
		return nil, err
	}
	info, err := opened.Stat()
	if err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	for _, f := range t.files {
		if os.SameFile(f.info, info) {
			return f, opened.Close()
		}
	}
	f := &file{File: opened, info: info}
	// The margin is for file times, which come from a coarser clock.
	if !t.started && info.ModTime().Before(t.Since.Add(-2*time.Second)) {
		f.offset = info.Size()
	}
	t.files = append(t.files, f)
	return f, nil
}

func (t *Tail) read(f *file) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if info.Size() < f.offset { // emptied in place, as by logrotate's copytruncate
		f.offset = 0
	}
	if t.buf == nil {
		t.buf = bufio.NewReaderSize(nil, maxLine)
	}
	t.buf.Reset(io.NewSectionReader(f, f.offset, info.Size()-f.offset))
	for {
		line, err := t.buf.ReadSlice('\n')
		if errors.Is(err, io.EOF) {
			return nil // a line without its end is still being written
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
		f.offset += int64(len(line))
		t.report(line)
	}
}

func (t *Tail) report(line []byte) {
	var r timing.Record
	if err := json.Unmarshal(line, &r); err != nil || r.V != timing.Version {
		t.Damaged()
		return
	}
	end := r.Time.Add(time.Duration(r.TotalMs * float64(time.Millisecond)))
	if t.started || !end.Before(t.Since) {
		t.Record(r)
	}
}
