package process

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// MarkerVariable is set in the environment of everything that [Run] starts.
const MarkerVariable = "SLUICE_CALL"

// A Group identifies a plugin's process group well enough for another process
// to end it later, though process IDs are reused.
type Group struct {
	PIDSpace uint64 // the boot and pid namespace in which the IDs mean something
	Token    uint64 // the value of MarkerVariable
	Since    uint64 // clock ticks from boot to just before the fork
	Until    uint64 // and to just after it
	ID       int32  // 0 until the fork has returned
	Session  int32
}

// ticksPerSecond is the unit of times in /proc on every supported architecture.
const ticksPerSecond = 100

var pidSpace = sync.OnceValue(func() uint64 {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return digest.Of(string(boot), namespace)
})

func ticks() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	return uint64(now.Nano() / (1e9 / ticksPerSecond))
}

func newGroup() Group {
	session, _ := unix.Getsid(0)
	return Group{PIDSpace: pidSpace(), Token: rand.Uint64(), Since: ticks(), Session: int32(session)}
}

func (g Group) marker() string { return fmt.Sprintf("%s=%016x", MarkerVariable, g.Token) }

// End kills what is left of a group that a killed process had been tracking.
// It does nothing for the zero Group, or for one from another boot.
func (g Group) End() {
	if g.PIDSpace == pidSpace() {
		g.end(endLimit)
	}
}

// endLimit bounds the wait for killed processes. One that is stuck in the kernel
// can run no more of its own code, and must not hold up the node.
const endLimit = 3 * time.Second

func (g Group) end(limit time.Duration) {
	var doomed []int32
	for giveUp := time.Now().Add(limit); ; time.Sleep(2 * time.Millisecond) {
		all := slices.DeleteFunc(processes(), func(p stat) bool {
			return p.session != g.Session || p.started < g.Since || p.group <= 1 || int(p.group) == unix.Getpgrp()
		})
		doomed = append(doomed, g.groups(all)...)
		// A dying process has lost its environment, so a group stays doomed until it is empty.
		doomed = slices.DeleteFunc(doomed, func(id int32) bool {
			return !slices.ContainsFunc(all, func(p stat) bool { return p.group == id && p.alive })
		})
		slices.Sort(doomed)
		doomed = slices.Compact(doomed)
		for _, id := range doomed {
			_ = unix.Kill(-int(id), unix.SIGKILL)
		}
		if len(doomed) == 0 || time.Now().After(giveUp) {
			return
		}
	}
}

// groups returns the plugin's own group, unless its ID has gone to a stranger,
// and those of children that made their own, as timeout(1) does. The marker
// tells these, and the plugin's too if its tracker died just after the fork.
func (g Group) groups(all []stat) (ids []int32) {
	reused := false
	for _, p := range all {
		marker := markerOf(p.pid)
		if marker == g.marker() {
			ids = append(ids, p.group)
		} else if (p.pid == g.ID && p.started > g.Until) || (p.group == g.ID && marker != "") {
			reused = true
		}
	}
	if !reused {
		ids = append(ids, g.ID)
	}
	return ids
}

func isMarker(entry string) bool { return strings.HasPrefix(entry, MarkerVariable+"=") }

func markerOf(pid int32) string {
	env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	for entry := range strings.SplitSeq(string(env), "\x00") {
		if isMarker(entry) {
			return entry
		}
	}
	return ""
}

type stat struct {
	pid, group, session int32
	started             uint64
	alive               bool
}

func processes() []stat {
	entries, _ := os.ReadDir("/proc")
	var all []stat
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		data, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		// The name before the last parenthesis may hold anything. See proc_pid_stat(5).
		fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
		if len(fields) < 20 {
			continue
		}
		number := func(field int) uint64 {
			n, _ := strconv.ParseUint(fields[field-3], 10, 64)
			return n
		}
		all = append(all, stat{
			pid: int32(pid), group: int32(number(5)), session: int32(number(6)), started: number(22),
			alive: fields[0] != "Z" || number(20) > 1, // a zombie's other threads may still run
		})
	}
	return all
}
