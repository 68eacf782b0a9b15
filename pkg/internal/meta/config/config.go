// Package config reads the meta-plugin's entry in a network config.
package config

import (
	"cmp"
	"encoding/json"
	"runtime"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/meta/qos"
)

// Names and limits that other programs share with the meta-plugin.
const (
	Type           = "sluice"
	DefaultRunDir  = "/run/sluice"
	DefaultLogFile = "/var/log/sluice/timing.jsonl"
	MaxWorkers     = 4096
)

// A Config is the meta-plugin's settings, with defaults filled in.
type Config struct {
	Delegates    []Delegate
	Capabilities map[string]bool

	Workers         int
	QueueTimeout    time.Duration
	DelegateTimeout time.Duration
	DeleteTimeout   time.Duration
	RunDir          string

	LogFile     string
	LogMaxBytes int64
	LogMaxFiles int

	CriticalNamespaces cni.Globs
	MaxClass           map[string]qos.Class

	runtimeConfig map[string]json.RawMessage
}

// DefaultWorkers is the size of the pool on this machine when none is set.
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
		QueueTimeout:       time.Minute,
		DelegateTimeout:    90 * time.Second,
		DeleteTimeout:      30 * time.Second,
		RunDir:             DefaultRunDir,
		LogFile:            DefaultLogFile,
		LogMaxBytes:        10 << 20,
		LogMaxFiles:        3,
		CriticalNamespaces: cni.Globs{"kube-system"},
	}
	return c, cmp.Or(
		c.getDelegates(o),
		cni.Get(o, "capabilities", &c.Capabilities),
		cni.Get(o, "runtimeConfig", &c.runtimeConfig),
		cni.GetInt(o, "workers", &c.Workers, 1, MaxWorkers),
		getDuration(o, "queueTimeout", &c.QueueTimeout),
		getDuration(o, "delegateTimeout", &c.DelegateTimeout),
		getDuration(o, "deleteTimeout", &c.DeleteTimeout),
		cni.GetPath(o, "runDir", &c.RunDir),
		cni.GetPath(o, "logFile", &c.LogFile),
		cni.GetInt(o, "logMaxBytes", &c.LogMaxBytes, 1024, 1<<40),
		cni.GetInt(o, "logMaxFiles", &c.LogMaxFiles, 1, 1000),
		cni.Get(o, "criticalNamespaces", &c.CriticalNamespaces),
		c.CriticalNamespaces.Validate("criticalNamespaces"),
		c.getMaxClass(o),
	)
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

// Class ranks the pod of this call, which is in the given Kubernetes namespace.
func (c *Config) Class(namespace string) qos.Class {
	var cgroup string
	if raw, ok := c.runtimeConfig["cgroupPath"]; ok {
		_ = json.Unmarshal(raw, &cgroup) // an odd hint must not fail a pod
	}
	class := qos.FromCgroup(cgroup)
	if c.CriticalNamespaces.Match(namespace) {
		class = qos.Critical
	}
	for pattern, highest := range c.MaxClass {
		if (cni.Globs{pattern}).Match(namespace) {
			class = min(class, highest)
		}
	}
	return class
}
