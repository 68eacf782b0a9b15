package cni

import (
	"slices"
	"strings"
)

// An Env is a process's environment, in the form of [os.Environ].
type Env []string

// Get returns the value of a variable, or "".
func (e Env) Get(name string) string {
	for _, entry := range e {
		if k, v, _ := strings.Cut(entry, "="); k == name {
			return v
		}
	}
	return ""
}

// With returns a copy in which one variable is set.
func (e Env) With(name, value string) Env {
	rest := slices.DeleteFunc(slices.Clone(e), func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	return append(rest, name+"="+value)
}

// A Pod is what Kubernetes says of a sandbox. Other runtimes leave it empty.
type Pod struct {
	Namespace, Name, UID string
}

// ParsePod picks the pod out of CNI_ARGS. It passes over malformed pairs:
// whether those are an error is for the delegates to say.
func ParsePod(args string) Pod {
	var p Pod
	for pair := range strings.SplitSeq(args, ";") {
		switch key, value, _ := strings.Cut(pair, "="); key {
		case "K8S_POD_NAMESPACE":
			p.Namespace = value
		case "K8S_POD_NAME":
			p.Name = value
		case "K8S_POD_UID":
			p.UID = value
		}
	}
	return p
}
