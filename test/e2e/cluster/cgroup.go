//go:build e2e

package cluster

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const cgroupRoot = "/sys/fs/cgroup"

// controllers are those that the kubelet will not start without.
var controllers = []string{"cpu", "cpuset", "memory", "pids"}

// cgroupHomes returns where the tests' cgroups belong: one folder in each
// hierarchy, as near to the caller's cgroup as the kernel allows.
func cgroupHomes(name string) ([]string, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var dirs []string
	var unified string
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		hierarchy := filepath.Join(cgroupRoot, strings.TrimPrefix(fields[1], "name="))
		if fields[1] == "" {
			unified = filepath.Join(cgroupRoot, fields[2])
		} else if _, err := os.Stat(hierarchy); err == nil {
			dirs = append(dirs, filepath.Join(hierarchy, fields[2], name))
		}
	}
	if len(dirs) > 0 {
		return dirs, nil
	}
	// In version 2 a cgroup that holds processes, as the caller's does, passes no controller down.
	for dir := unified; strings.HasPrefix(dir, cgroupRoot); dir = filepath.Dir(dir) {
		passed, _ := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
		lacks := func(c string) bool { return !slices.Contains(strings.Fields(string(passed)), c) }
		if !slices.ContainsFunc(controllers, lacks) {
			return []string{filepath.Join(dir, name)}, nil
		}
	}
	return nil, errors.New(`no cgroup above this process has cpu, cpuset, memory and pids: run "sudo systemd-run --scope -p Delegate=yes make e2e"`)
}

// makeCgroups makes cgroups that can hold processes or further cgroups.
func makeCgroups(dirs []string) error {
	for _, dir := range dirs {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		parent := filepath.Dir(dir)
		if _, err := os.Stat(filepath.Join(dir, "cgroup.controllers")); err == nil {
			if strings.Contains(parent, "/sluice-e2e-") { // never a cgroup of the machine's
				enable := "+" + strings.Join(controllers, " +")
				if err := os.WriteFile(filepath.Join(parent, "cgroup.subtree_control"), []byte(enable), 0); err != nil {
					return err
				}
			}
			continue
		}
		// In version 1 a new cpuset has no CPU and takes no process.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, err := os.ReadFile(filepath.Join(parent, file)); err == nil {
				if err := os.WriteFile(filepath.Join(dir, file), value, 0); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func children(dirs []string, name string) []string {
	var below []string
	for _, dir := range dirs {
		below = append(below, filepath.Join(dir, name))
	}
	return below
}
