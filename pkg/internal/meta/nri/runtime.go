package nri

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"

	"github.com/sluice-cni/sluice/pkg/internal/meta/config"
)

// Launched reports whether the runtime has started this process as one of its plugins.
func Launched() bool { return os.Getenv(api.PluginSocketEnvVar) != "" }

// whyNoHooks returns what a waiting hook would block in a runtime, or "".
func whyNoHooks(name, version string) string {
	if name != "containerd" {
		return "a container that waited could block this runtime"
	}
	var have [3]int
	if _, err := fmt.Sscanf(strings.TrimPrefix(version, "v"), "%d.%d.%d", &have[0], &have[1], &have[2]); err != nil || slices.Compare(have[:], []int{2, 3, 2}) < 0 {
		return "before containerd 2.3.2, a container that waited would block its pod and the node's stats"
	}
	return ""
}

// runcHandlers are the runtime classes that are known to use containerd's runc shim.
var runcHandlers = []string{"", "runc", "crun", "nvidia"}

// A program is the sluice plugin, which is the hook too.
type program struct{ here, onNode string }

// findProgram looks in the folders. From a pod, it takes their paths on the node from the agent's own mounts.
// The runtime runs the hook as root, so no other pod may have a say in that.
func findProgram(o Options, pods []*api.PodSandbox, containers []*api.Container) program {
	dirs := filepath.SplitList(o.BinDir)
	if len(dirs) == 0 {
		return program{}
	}
	// Ours are installed in the first.
	dir, _ := filepath.Abs(dirs[0]) // or it is not found
	here := filepath.Join(dir, config.Type)
	if !o.InPod {
		return program{here, here}
	}
	for _, c := range containers {
		ours := func(p *api.PodSandbox) bool { return p.GetId() == c.GetPodSandboxId() && p.GetUid() == o.PodUID }
		if o.PodUID == "" || !slices.Equal(c.GetArgs(), os.Args) || !slices.ContainsFunc(pods, ours) {
			continue
		}
		for _, m := range c.GetMounts() {
			if filepath.Clean(m.GetDestination()) == dir {
				return program{here, filepath.Join(m.GetSource(), config.Type)}
			}
		}
	}
	return program{}
}

func (p program) isThere() bool {
	info, err := os.Stat(p.here)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// Listens reports whether the runtime has made the socket for its plugins.
func Listens() bool {
	_, err := os.Stat(Socket)
	return err == nil
}
