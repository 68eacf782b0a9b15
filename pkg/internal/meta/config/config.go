// Package config reads the meta-plugin's entry in a network config.
package config

import (
	"cmp"
	"encoding/json"
	"runtime"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/meta/qos"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog"
)

// Names and limits that other programs share with the meta-plugin.
const (
	Type           = "sluice"
	DefaultRunDir  = "/run/sluice"
	DefaultLogFile = "/var/log/sluice/timing.jsonl"
	MaxWorkers     = 4096

	// AnnotationsCapability has the runtime send a pod's annotations.
	AnnotationsCapability = "io.kubernetes.cri.pod-annotations"
)

// The values of "follow", which install writes. Package source acts on them.
const (
	FollowSource = "source" // run the network that the config folder has now
	FollowCopies = "copies" // run the delegates, and what others have added to copies of this config
)

// UsualConfDirs are the config folders of most runtimes, and of k3s.
var UsualConfDirs = []string{"/etc/cni/net.d", "/var/lib/rancher/k3s/agent/etc/cni/net.d"}

// A Config is the meta-plugin's settings, with defaults filled in.
type Config struct {
	Delegates    []Delegate
	Capabilities map[string]bool
	SkipIdle     bool
	Follow       string // "" to run Delegates as they are
	Replaces     string // the name of a network whose pods may still be running

	Workers     int  // a hard bound, or with AutoWorkers the pool's usual size
	AutoWorkers bool // no number is set, so the pool sizes itself
	Pace        bool
	MaxStarting int // 0 for the machine's default

	StartTimeout    time.Duration
	QueueTimeout    time.Duration
	DelegateTimeout time.Duration
	DeleteTimeout   time.Duration
	RunDir          string
	ConfDir         string // the runtime's, if it is not a usual one

	LogFile     string
	LogMaxBytes int64
	LogMaxFiles int

	CriticalNamespaces cni.Globs
	MaxClass           map[string]qos.Class

	runtimeConfig map[string]json.RawMessage
}

// DefaultWorkers is the usual size, on this machine, of a pool that sizes itself.
func DefaultWorkers() int { return max(16, 2*runtime.NumCPU()) }

// Parse reads an entry of type "sluice".
func Parse(entry []byte) (*Config, error) {
	keys, err := cni.ParseObject(entry)
	if err != nil {
		return nil, err
	}
	c, err := FromObject(keys)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// FromObject is [Parse] for an entry that is already split into keys. On an
// error the config still holds every key that was good, so that the failure
// can be logged where the operator asked.
func FromObject(o cni.Object) (*Config, error) {
	c := &Config{
		Workers:            DefaultWorkers(),
		AutoWorkers:        true,
		Pace:               true,
		StartTimeout:       2 * time.Minute,
		QueueTimeout:       time.Minute,
		DelegateTimeout:    90 * time.Second,
		DeleteTimeout:      30 * time.Second,
		RunDir:             DefaultRunDir,
		LogFile:            DefaultLogFile,
		LogMaxBytes:        10 << 20,
		LogMaxFiles:        3,
		CriticalNamespaces: cni.Globs{"kube-system"},
	}
	delegatesErr := c.getDelegates(o)
	o, _, keysErr := c.correct(o)
	return c, cmp.Or(
		delegatesErr,
		keysErr,
		cni.Get(o, "capabilities", &c.Capabilities),
		cni.Get(o, "runtimeConfig", &c.runtimeConfig),
		cni.Get(o, "skipIdle", &c.SkipIdle),
		c.getFollow(o),
		cni.Get(o, "replaces", &c.Replaces),
		c.getWorkers(o),
		c.getPace(o),
		cni.GetInt(o, "maxStarting", &c.MaxStarting, 1, MaxWorkers),
		getDuration(o, "startTimeout", &c.StartTimeout),
		getDuration(o, "queueTimeout", &c.QueueTimeout),
		getDuration(o, "delegateTimeout", &c.DelegateTimeout),
		getDuration(o, "deleteTimeout", &c.DeleteTimeout),
		cni.GetPath(o, "runDir", &c.RunDir),
		c.getConfDir(o),
		cni.GetPath(o, "logFile", &c.LogFile),
		cni.GetInt(o, "logMaxBytes", &c.LogMaxBytes, 1024, 1<<40),
		cni.GetInt(o, "logMaxFiles", &c.LogMaxFiles, 1, 1000),
		cni.Get(o, "criticalNamespaces", &c.CriticalNamespaces),
		c.CriticalNamespaces.Validate("criticalNamespaces"),
		c.getMaxClass(o),
	)
}

func (c *Config) getWorkers(o cni.Object) error {
	err := cni.GetInt(o, "workers", &c.Workers, 1, MaxWorkers)
	c.AutoWorkers = err != nil || !o.Has("workers")
	return err
}

func (c *Config) getConfDir(o cni.Object) error {
	if !o.Has("confDir") {
		return nil
	}
	return cni.GetPath(o, "confDir", &c.ConfDir)
}

// ConfDirs returns the folders of which one is the runtime's.
func (c *Config) ConfDirs() []string {
	if c.ConfDir != "" {
		return []string{c.ConfDir}
	}
	return UsualConfDirs
}

func (c *Config) getFollow(o cni.Object) error {
	var follow string
	if cni.Get(o, "follow", &follow) != nil || (follow != "" && follow != FollowSource && follow != FollowCopies) {
		return cni.BadKey("follow", `is %.40s: take it out, or run "sluicectl install", which sets it`, o["follow"])
	}
	c.Follow = follow
	return nil
}

func (c *Config) getPace(o cni.Object) error {
	pace := "auto"
	if cni.Get(o, "pace", &pace) != nil || (pace != "auto" && pace != "off") {
		return cni.BadKey("pace", `is %.40s: use "auto" or "off"`, o["pace"])
	}
	c.Pace = pace == "auto"
	return nil
}

func getDuration(o cni.Object, key string, dst *time.Duration) error {
	if !o.Has(key) {
		return nil
	}
	var text string
	_ = json.Unmarshal(o[key], &text) // anything but a string fails just below
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 || d > 24*time.Hour {
		return cni.BadKey(key, `is %.40s: use a positive duration of up to a day, such as "30s" or "2m"`, o[key])
	}
	*dst = d
	return nil
}

func (c *Config) getMaxClass(o cni.Object) error {
	var names map[string]string
	if err := cni.Get(o, "maxClass", &names); err != nil {
		return err
	}
	c.MaxClass = map[string]qos.Class{}
	for pattern, name := range names {
		if err := (cni.Globs{pattern}).Validate("maxClass"); err != nil {
			return err
		}
		class, ok := qos.Parse(name)
		if !ok {
			return cni.BadKey("maxClass", "gives %.80q the class %.40q: use critical, guaranteed, burstable or besteffort", pattern, name)
		}
		c.MaxClass[pattern] = class
	}
	return nil
}

// CgroupPath returns the pod's cgroup as the runtime named it for this call, if it did.
func (c *Config) CgroupPath() (cgroup string) {
	if raw, ok := c.runtimeConfig["cgroupPath"]; ok {
		_ = json.Unmarshal(raw, &cgroup) // an odd hint must not fail a pod
	}
	return cgroup
}

// Annotations returns the pod's, if the runtime sent them for this call.
func (c *Config) Annotations() (annotations map[string]string) {
	if raw, ok := c.runtimeConfig[AnnotationsCapability]; ok {
		_ = json.Unmarshal(raw, &annotations) // odd ones must not fail a pod
	}
	return annotations
}

// PaceOff reports whether a pod's annotations ask that it not be held.
func PaceOff(annotations map[string]string) bool {
	return strings.EqualFold(strings.TrimSpace(annotations["sluice-cni.github.io/pace"]), "off")
}

// Log returns the timing log.
func (c *Config) Log() timinglog.Log {
	return timinglog.Log{Path: c.LogFile, MaxBytes: c.LogMaxBytes, MaxFiles: c.LogMaxFiles}
}

// Class ranks a pod by its Kubernetes namespace, its cgroup, and whether its priority class is a critical one.
func (c *Config) Class(namespace, cgroup string, criticalPriority bool) qos.Class {
	class := qos.FromCgroup(cgroup)
	if criticalPriority || c.CriticalNamespaces.Match(namespace) {
		class = qos.Critical
	}
	return min(class, c.highestClass(namespace))
}

// Limits reports whether maxClass limits a namespace. Its pods then cannot exempt themselves from pacing.
func (c *Config) Limits(namespace string) bool { return c.highestClass(namespace) < qos.Critical }

func (c *Config) highestClass(namespace string) qos.Class {
	class := qos.Critical
	for pattern, highest := range c.MaxClass {
		if (cni.Globs{pattern}).Match(namespace) {
			class = min(class, highest)
		}
	}
	return class
}
