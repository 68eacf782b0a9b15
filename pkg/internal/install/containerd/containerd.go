// Package containerd finds out how a node's containerd uses a folder of CNI
// configs. It only reads files, and never calls the daemon.
package containerd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
	"github.com/prometheus/procfs"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
)

const defaultConfig = "/etc/containerd/config.toml"

// These distributions start a containerd of their own, under another name.
var bundledConfigs = []string{"/var/lib/rancher/k3s/agent/etc/containerd/config.toml", "/var/lib/rancher/rke2/agent/etc/containerd/config.toml"}

// All is the MaxConfNum of a containerd that loads every config.
const All = math.MaxInt

// Settings are containerd's, for one config folder.
type Settings struct {
	File       string   // containerd's own config
	MaxConfNum int      // how many of the folder's configs each pod gets, from the first
	BinDirs    []string // empty unless the config names them, and it is known to run the pods
}

// CRIORuns reports whether this process can see one of CRI-O.
func CRIORuns() bool { return len(processesByName()["crio"]) > 0 }

// Find returns the settings of each containerd that takes its networks from confDir.
// It reads the configs of those that run or, if it sees none, the usual one. runsPods says
// that the node's pods are known to be containerd's, as in the agent's pod, which may see no process.
func Find(confDir string, runsPods bool) (found []Settings, err error) {
	processes := processesByName()
	var running []string
	for _, p := range processes["containerd"] {
		running = append(running, configOf(p))
	}
	paths := slices.Concat(running, bundledConfigs)
	if len(running) == 0 {
		paths = append(paths, defaultConfig)
	}
	for _, path := range paths {
		settings, readErr := read(path, confDir)
		if !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(err, readErr)
		}
		for _, s := range settings {
			// Docker's containerd may name a folder and never use it.
			if !runsPods && (!slices.Contains(running, path) || len(processes["kubelet"]) == 0) {
				s.BinDirs = nil
			}
			found = append(found, s)
		}
	}
	return found, err
}

func processesByName() map[string][]procfs.Proc {
	byName := map[string][]procfs.Proc{}
	all, _ := procfs.AllProcs() // without them, Find reads the usual config
	for _, p := range all {
		if name, err := p.Comm(); err == nil {
			byName[name] = append(byName[name], p)
		}
	}
	return byName
}

// configOf returns the path of a running containerd's config.
func configOf(p procfs.Proc) string {
	path := defaultConfig
	args, _ := p.CmdLine() // it may have ended
	for i, arg := range args {
		flag, value, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		if slices.Contains([]string{"--config", "-config", "--c", "-c"}, flag) {
			path = value
		}
	}
	if dir, err := p.Cwd(); err == nil && !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	return path
}

// cri is the part of the CRI plugin's settings that is about CNI.
type cri struct {
	CNI struct {
		ConfDir    string   `toml:"conf_dir"`
		BinDir     string   `toml:"bin_dir"`
		BinDirs    []string `toml:"bin_dirs"`
		MaxConfNum int      `toml:"max_conf_num"`
	}
	Containerd struct {
		Runtimes map[string]struct {
			ConfDir    string `toml:"cni_conf_dir"`
			MaxConfNum int    `toml:"cni_max_conf_num"`
		}
	}
}

// The CRI plugin's names in versions 1, 2 and 3 of containerd's config.
var criNames = []string{"cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"}

// read returns what one config of containerd says of confDir: nothing if it
// uses another folder, and more than one Settings if runtime handlers share it.
func read(path, confDir string) ([]Settings, error) {
	c, enabled, err := load(path)
	if err != nil || !enabled {
		return nil, err
	}
	binDirs := c.CNI.BinDirs
	if c.CNI.BinDir != "" {
		binDirs = append(binDirs, c.CNI.BinDir)
	}
	var found []Settings
	add := func(dir string, maxConfNum int) {
		if maxConfNum <= 0 {
			maxConfNum = All
		}
		if dir != "" && SameDir(dir, confDir) {
			found = append(found, Settings{File: path, MaxConfNum: maxConfNum, BinDirs: binDirs})
		}
	}
	add(cmp.Or(c.CNI.ConfDir, conflist.DefaultDir), c.CNI.MaxConfNum)
	for _, handler := range c.Containerd.Runtimes {
		add(handler.ConfDir, cmp.Or(handler.MaxConfNum, c.CNI.MaxConfNum))
	}
	return found, nil
}

// load reads a config and then its imports, of which later ones win.
func load(path string) (c cri, enabled bool, err error) {
	c.CNI.MaxConfNum, enabled = 1, true
	for files, i := []string{path}, 0; i < len(files); i++ {
		var file struct {
			Imports  []string
			Disabled []string `toml:"disabled_plugins"`
			Plugins  map[string]toml.Primitive
		}
		meta, err := toml.DecodeFile(files[i], &file)
		for _, name := range criNames {
			if section, ok := file.Plugins[name]; ok && err == nil {
				err = meta.PrimitiveDecode(section, &c)
			}
			enabled = enabled && !slices.Contains(file.Disabled, name)
		}
		if err != nil {
			return c, false, fmt.Errorf("reading containerd's config %s: %w", files[i], err)
		}
		for _, pattern := range file.Imports {
			if !filepath.IsAbs(pattern) {
				pattern = filepath.Join(filepath.Dir(files[i]), pattern)
			}
			matches, _ := filepath.Glob(pattern) // a malformed pattern matches nothing
			files = append(files, slices.DeleteFunc(matches, func(m string) bool { return slices.Contains(files, m) })...)
		}
	}
	return c, enabled, nil
}

// SameDir reports whether two paths name one folder, which need not exist yet.
func SameDir(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return filepath.Clean(a) == filepath.Clean(b) || errA == nil && errB == nil && os.SameFile(first, second)
}
