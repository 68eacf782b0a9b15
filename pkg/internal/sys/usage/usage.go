// Package usage reads from /proc and /sys/fs/cgroup how much CPU and memory is in
// use, on the machine and in a cgroup of either version.
//
// The plugins call it for every pod, so it reads only the figure that is asked for.
// Prometheus's procfs parses whole files, and the plugins must not link it.
package usage

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// read returns a kernel file's text, or "" if it cannot be read. Unlike
// os.ReadFile it does not start Go's network poller, which a call has no other use for.
func read(path string) string {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = unix.Close(fd) }()
	var text []byte
	var chunk [2048]byte
	for {
		n, _ := unix.Read(fd, chunk[:])
		if n <= 0 {
			return string(text)
		}
		text = append(text, chunk[:n]...)
	}
}

// number parses the first word of text.
func number(text string) (int64, bool) {
	for word := range strings.FieldsSeq(text) {
		n, err := strconv.ParseInt(word, 10, 64)
		return n, err == nil
	}
	return 0, false
}

// value returns the number on the line that starts with the word key.
func value(text, key string) (int64, bool) {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, key+" "); ok {
			return number(rest)
		}
	}
	return 0, false
}
