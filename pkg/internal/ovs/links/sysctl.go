package links

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Sysctl is a setting of the node's kernel.
type Sysctl struct {
	Path, Value string // the path is within /proc/sys
	// Optional is true of one that no pod needs, and so may be absent or read-only.
	Optional bool
	// Or is another value that does as well for an optional one.
	Or string
}

// VethSysctls make the node deaf to its end of a veth, with or without the firewall. With IPv6 on, each
// would also get routes, all of which Open vSwitch reads again on every change.
func VethSysctls(veth string) []Sysctl {
	const strict, loose = "1", "2" // on a link with no address they do the same, and systemd may set either
	return []Sysctl{
		{Path: "net/ipv6/conf/" + veth + "/disable_ipv6", Value: "1", Optional: true},
		{Path: "net/ipv4/conf/" + veth + "/rp_filter", Value: strict, Or: loose, Optional: true},
	}
}

// Name returns the name that sysctl(8) takes.
func (s Sysctl) Name() string { return strings.ReplaceAll(s.Path, "/", ".") }

// ReadSysctls returns the present values of the wanted settings. An optional one
// that cannot be set counts as right, and any other that is absent is left out.
func ReadSysctls(wanted []Sysctl) ([]Sysctl, error) {
	var have []Sysctl
	for _, s := range wanted {
		value, err := readSysctl(s.Path)
		switch {
		case s.Optional && (value == s.Value || s.Or != "" && value == s.Or || unix.Access("/proc/sys/"+s.Path, unix.W_OK) != nil):
		case errors.Is(err, fs.ErrNotExist):
			continue
		case err != nil:
			return nil, err
		default:
			s.Value = value
		}
		have = append(have, s)
	}
	return have, nil
}

func readSysctl(path string) (string, error) {
	data, err := os.ReadFile("/proc/sys/" + path)
	return strings.TrimSpace(string(data)), err
}

// Set writes the value.
func (s Sysctl) Set() error {
	err := os.WriteFile("/proc/sys/"+s.Path, []byte(s.Value), 0)
	if err == nil || (s.Optional && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EROFS))) {
		return nil
	}
	return fmt.Errorf("%w; set %s to %s on the node", err, s.Name(), s.Value)
}

// ConntrackTimeout returns one of the node's conntrack time-outs in seconds,
// such as udp_timeout_stream, or 0 if its tracker is not loaded yet.
func ConntrackTimeout(name string) int {
	value, _ := readSysctl("net/netfilter/nf_conntrack_" + name)
	seconds, _ := strconv.Atoi(value)
	return seconds
}
