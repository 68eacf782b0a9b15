package logfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"
)

// MaxLine is far more than any record takes. A longer line is reported in parts.
const MaxLine = 1 << 20

// A Tail remembers how far each file of a log has been read. It is not safe
// for concurrent use.
type Tail struct {
	Path     string
	MaxFiles int       // how many rotated files the writers keep
	Since    time.Time // files that were last written before then are passed over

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

// Drain reports the lines written since the last call, oldest first. A log
// that does not exist is an empty one.
func (t *Tail) Drain(report func(line []byte)) error {
	present, err := t.scan()
	if err != nil {
		return fmt.Errorf("reading the log: %w", err)
	}
	for _, f := range t.files {
		if !slices.Contains(present, f) {
			err = errors.Join(err, t.read(f, report), f.Close())
		}
	}
	t.files = present
	for _, f := range present {
		err = errors.Join(err, t.read(f, report))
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

func (t *Tail) read(f *file, report func([]byte)) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if info.Size() < f.offset { // emptied in place, as by logrotate's copytruncate
		f.offset = 0
	}
	if t.buf == nil {
		t.buf = bufio.NewReaderSize(nil, MaxLine)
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
		report(line)
	}
}
