package cni

import (
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
)

// The verbs of the protocol.
const (
	Add     = "ADD"
	Del     = "DEL"
	Check   = "CHECK"
	GC      = "GC"
	Status  = "STATUS"
	Version = "VERSION"
)

// AttachmentKeys are the two names under which runtimes send GC's list.
var AttachmentKeys = []string{"cni.dev/valid-attachments", "cni.dev/attachments"}

// MaxConfigBytes is the largest config that a plugin accepts.
const MaxConfigBytes = 4 << 20

// Versions lists the supported versions of the specification, oldest first.
var Versions = []string{"0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"}

// A Request is one call of a plugin. It is safe for concurrent reads.
type Request struct {
	Env         Env
	Command     string
	ContainerID string
	NetNS       string
	IfName      string
	Path        []string
	Pod         Pod

	Config  Object
	Network string
	Version string
}

// Read reads a call. On an error the request still holds what was understood.
func Read(env Env, stdin io.Reader) (*Request, error) {
	r := fromEnv(env)
	if r.Command == Version || r.Command == "" {
		return r, nil
	}
	data, err := io.ReadAll(io.LimitReader(stdin, MaxConfigBytes+1))
	if err != nil {
		return r, Errorf(types.ErrIOFailure, "reading the config from standard input: %w", err)
	}
	if len(data) > MaxConfigBytes {
		return r, Errorf(types.ErrInvalidNetworkConfig, "the config is larger than %d MiB: shorten it", MaxConfigBytes>>20)
	}
	if r.Config, err = ParseObject(data); err != nil {
		return r, err
	}
	return r, r.validate()
}

// NewRequest is [Read] for a call that is made within the process.
func NewRequest(env Env, config Object) (*Request, error) {
	r := fromEnv(env)
	r.Config = config
	return r, r.validate()
}

func fromEnv(env Env) *Request {
	return &Request{
		Env:         env,
		Command:     env.Get("CNI_COMMAND"),
		ContainerID: env.Get("CNI_CONTAINERID"),
		NetNS:       env.Get("CNI_NETNS"),
		IfName:      env.Get("CNI_IFNAME"),
		Path:        filepath.SplitList(env.Get("CNI_PATH")),
		Pod:         ParsePod(env.Get("CNI_ARGS")),
	}
}

func (r *Request) validate() error {
	if err := errors.Join(Get(r.Config, "name", &r.Network), Get(r.Config, "cniVersion", &r.Version)); err != nil {
		return err
	}

	needs, since := []string{"CNI_PATH"}, "0.3.0"
	switch r.Command {
	case Add:
		needs = append(needs, "CNI_CONTAINERID", "CNI_IFNAME", "CNI_NETNS")
	case Check:
		needs, since = append(needs, "CNI_CONTAINERID", "CNI_IFNAME", "CNI_NETNS"), "0.4.0"
	case Del:
		needs = append(needs, "CNI_CONTAINERID", "CNI_IFNAME")
	case GC, Status:
		since = "1.1.0"
	default:
		return Errorf(types.ErrInvalidEnvironmentVariables,
			"unknown CNI_COMMAND %q: use ADD, DEL, CHECK, GC, STATUS or VERSION", r.Command)
	}
	if missing := slices.DeleteFunc(needs, func(name string) bool { return r.Env.Get(name) != "" }); len(missing) > 0 {
		return Errorf(types.ErrInvalidEnvironmentVariables, "%s needs %s to be set", r.Command, strings.Join(missing, ", "))
	}

	if r.Network == "" {
		return BadKey("name", "is missing: give the network a name")
	}
	if !r.AtLeast(since) {
		return Errorf(types.ErrIncompatibleCNIVersion, "cniVersion is %q: %s needs one of %s",
			r.Version, r.Command, strings.Join(Versions[slices.Index(Versions, since):], ", "))
	}
	return nil
}

// AtLeast reports whether the call uses the given supported version or a later one.
func (r *Request) AtLeast(version string) bool {
	return slices.Index(Versions, r.Version) >= slices.Index(Versions, version)
}
