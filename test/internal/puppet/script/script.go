// Package script is the language between a test and the puppet plugin: what the
// puppet is told to do, and the history that it keeps.
package script

import (
	"encoding/json"
	"time"
)

// The puppet's files, within a throwaway node.
const (
	Dir     = "/run/puppet"
	History = Dir + "/history" // one Event a line, in the order in which they happened
	AllGo   = Dir + "/go"      // ends every hold
)

// Go returns the file that ends the holds of one container.
func Go(container string) string { return AllGo + "." + container }

// An Act is what the puppet does for one verb, in the order of the fields. The
// zero Act succeeds, and for ADD adds an interface to the previous result.
type Act struct {
	Child      bool          `json:"child,omitempty"`      // keep a child at work until the puppet exits by itself
	KillSelf   time.Duration `json:"killSelf,omitempty"`   // SIGKILL after this long
	KillParent time.Duration `json:"killParent,omitempty"` // likewise, for the wrapper
	Sleep      time.Duration `json:"sleep,omitempty"`
	Hold       bool          `json:"hold,omitempty"`  // wait for the test
	Shell      string        `json:"shell,omitempty"` // become this script, which then gives the answer
	Stdout     string        `json:"stdout,omitempty"`
	Exit       int           `json:"exit,omitempty"`
}

// The kinds of Event.
const (
	Begin = "begin"
	Work  = "work" // by the puppet's child
	End   = "end"
)

// An Event is a sign of life from one run of the puppet.
type Event struct {
	Kind      string
	Run       uint64 // tells this run from all others
	Puppet    string // the "id" in its config
	Command   string
	Container string

	Config json.RawMessage `json:",omitempty"` // for Begin
	Env    []string        `json:",omitempty"` // for Begin: the CNI_ variables, sorted
}
