// Package qos ranks pods for the worker pool.
package qos

import (
	"slices"
	"strings"
)

// A Class is a pod's rank. A greater one is favoured.
type Class uint8

// The classes, least favoured first.
const (
	BestEffort Class = iota
	Burstable
	Guaranteed
	Critical
)

var names = []string{"besteffort", "burstable", "guaranteed", "critical"}

func (c Class) String() string { return names[min(c, Critical)] }

// Parse is the inverse of [Class.String]. It also takes Kubernetes' spelling.
func Parse(name string) (Class, bool) {
	i := slices.Index(names, strings.ToLower(name))
	return Class(max(i, 0)), i >= 0
}

// FromCgroup reads the class from a pod's cgroup path, as either of kubelet's
// drivers spells it: /kubepods/burstable/pod1, or kubepods-burstable-pod1.slice.
// Any other path is Burstable.
func FromCgroup(path string) Class {
	words := strings.FieldsFunc(path, func(r rune) bool { return strings.ContainsRune("/-.:", r) })
	// The systemd driver repeats the ancestors at each level, so the last says most.
	for i, word := range slices.Backward(words) {
		if i == 0 || words[i-1] != "kubepods" {
			continue
		}
		switch {
		case word == "besteffort":
			return BestEffort
		case word == "burstable":
			return Burstable
		case strings.HasPrefix(word, "pod"):
			return Guaranteed
		}
	}
	return Burstable
}
