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

	"github.com/sluice-cni/sluice/pkg/internal/digest"
)

// MarkerVariable is set in the environment of everything that [Run] starts.
const MarkerVariable = "SLUICE_CALL"

// A Group identifies a plugin's process group well enough for another process
// to end it later, though process IDs are reused.
type Group struct {
	Realm   uint64 // the boot and pid namespace in which the IDs mean something
	Token   uint64 // the value of MarkerVariable
	Since   uint64 // clock ticks from boot to just before the fork
	ID      int32  // 0 until the fork has returned
	Session int32
}

// ticksPerSecond is the unit of times in /proc on every supported architecture.
const ticksPerSecond = 100

var realm = sync.OnceValue(func() uint64 {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return digest.Of(string(boot), namespace)
})

func newGroup() Group {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	session, _ := unix.Getsid(0)
	return Group{Realm: realm(), Token: rand.Uint64(), Since: uint64(now.Nano() / (1e9 / ticksPerSecond)), Session: int32(session)}
}

func (g Group) marker() string { return fmt.Sprintf("%s=%016x", MarkerVariable, g.Token) }

// End kills what is left of a group that a killed process had been tracking.
// It does nothing for the zero Group, or for one from another boot.
func (g Group) End() {
	if g == (Group{}) || g.Realm != realm() || (g.ID > 0 && unix.Kill(-int(g.ID), 0) != nil) {
		return
	}
	all := processes()
	for _, p := range all {
		if p.session != g.Session || p.started < g.Since {
			continue
		}
		// Without an ID the tracker died just after the fork, and only the marker tells.
		if (g.ID == 0 && g.marks(p)) || (g.ID > 0 && p.group == g.ID && !g.reused(all)) {
			Group{ID: p.group}.kill()
		}
	}
}

func (g Group) marks(p stat) bool {
	env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.pid))
	return bytes.Contains(env, []byte(g.marker()))
}

// reused reports whether the ID now belongs to a stranger. The real leader
// dies with its parent, so a live one that started later and lacks the marker
// is someone else.
func (g Group) reused(all []stat) bool {
	return slices.ContainsFunc(all, func(p stat) bool {
		return p.pid == g.ID && p.alive && p.started > g.Since+ticksPerSecond && !g.marks(p)
	})
}

// kill ends the group and waits for it. The wait is bounded: a process stuck in
// the kernel can run no more of its own code, and must not hold up the node.
func (g Group) kill() {
	if g.ID <= 1 || int(g.ID) == unix.Getpgrp() {
		return
	}
	for giveUp := time.Now().Add(3 * time.Second); time.Now().Before(giveUp); time.Sleep(2 * time.Millisecond) {
		if unix.Kill(-int(g.ID), unix.SIGKILL) != nil ||
			!slices.ContainsFunc(processes(), func(p stat) bool { return p.group == g.ID && p.alive }) {
			return
		}
	}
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
