// Package configkey finds typing mistakes in the config entries of our plugins.
//
// CNI plugins ignore keys that they do not know, so "tenant" for "tenants" would
// turn isolation off in silence. Here a mistake with one possible meaning gets
// that meaning, and any other is an error that names it. A key that is like none
// of ours is still ignored. All that is accepted is written down in [Warnings].
package configkey

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
)

// A Kind is a type of JSON value.
type Kind int

// The kinds.
const (
	Number Kind = iota
	Text
	Bool
	List
	Object
)

// KindOf returns the kind of a well-formed value. A null counts as a Number.
func KindOf(value json.RawMessage) Kind {
	switch value[0] {
	case '"':
		return Text
	case 't', 'f':
		return Bool
	case '[':
		return List
	case '{':
		return Object
	}
	return Number
}

// A Key is one that a plugin reads.
type Key struct {
	Name string
	Kind Kind
	// Default is set, as JSON, for a key that is not safe to correct, such as one
	// that says where running pods are. Earlier releases ignored a misspelling of
	// it, so one is accepted only with this value.
	Default string
	// Isolates says that pods which should be apart may meet if the key is lost.
	Isolates bool
}

// A Schema is the keys of one object.
type Schema []Key

// Names returns the keys' names.
func (s Schema) Names() []string {
	names := make([]string, len(s))
	for i, key := range s {
		names[i] = key.Name
	}
	return names
}

// Warnings tell a person what was corrected or ignored.
type Warnings []string

// Addf adds a warning about one key.
func (w *Warnings) Addf(key, format string, args ...any) {
	*w = append(*w, fmt.Sprintf("config key %.80q %s", key, fmt.Sprintf(format, args...)))
}

// Ignored adds the warning for a key that is like none of ours.
func (w *Warnings) Ignored(key string) { w.Addf(key, "is not known, and is ignored") }

// Few returns the first warnings, and a count of the rest if there are many.
func (w Warnings) Few() []string {
	const most = 20
	if len(w) <= most {
		return w
	}
	return append(slices.Clone(w[:most]), fmt.Sprintf("config has %d more keys like these", len(w)-most))
}

// Explain adds to an error the corrections that may have led to it, since its
// words are about the corrected keys and not those in the file.
func (w Warnings) Explain(err error) error {
	for _, warning := range w {
		_, rest, renamed := strings.Cut(warning, ` is read as "`)
		if name, _, _ := strings.Cut(rest, `"`); renamed && err != nil && strings.Contains(err.Error(), name) {
			return fmt.Errorf("%w (%s)", err, warning)
		}
	}
	return err
}

// Correct returns o with misspelt keys renamed, and the names that are like none
// in the schema. It leaves o as it is. prefix, such as "tenants[0].", leads each
// name in a message. After an error the object is still corrected as far as it can be.
func (s Schema) Correct(prefix string, o cni.Object, w *Warnings) (corrected cni.Object, unknown []string, err error) {
	var odd []string
	for name := range o {
		if !slices.ContainsFunc(s, func(k Key) bool { return k.Name == name }) && !FromRuntime(name) {
			odd = append(odd, name)
		}
	}
	if len(odd) == 0 {
		return o, nil, nil
	}
	slices.Sort(odd)
	corrected = maps.Clone(o)
	for _, name := range odd {
		switch key, match := s.Find(name, o[name]); match {
		case Unlike:
			unknown = append(unknown, name)
		case Similar:
			err = cmp.Or(err, cni.BadKey(prefix+name, `is not known, but is like %q: correct it, or put "_" before it to have it ignored`, key.Name))
		case Same:
			delete(corrected, name)
			err = cmp.Or(err, key.Put(corrected, prefix+name, o[name]))
			w.Addf(prefix+name, "is read as %q", key.Name)
		}
	}
	return corrected, unknown, err
}

// Put gives the key, in o, a value that was written under another name or in
// another place. It never replaces a value. written is that name, for errors.
func (k Key) Put(o cni.Object, written string, value json.RawMessage) error {
	if string(value) == "null" {
		return nil
	}
	if k.Kind == List && KindOf(value) != List { // as in "namespace": "shop"
		value = slices.Concat([]byte("["), value, []byte("]"))
	}
	if o.Has(k.Name) {
		if !Equal(o[k.Name], value) {
			return cni.BadKey(written, "stands for %q, which is also set, to something else: keep one", k.Name)
		}
		return nil
	}
	o[k.Name] = value
	if k.Default != "" && !Equal(value, json.RawMessage(k.Default)) {
		return cni.BadKey(written, "is misspelt or misplaced, so it has had no effect: correct it to the plugin's own %q, or remove it to keep %s", k.Name, k.Default)
	}
	return nil
}

// Equal reports whether two JSON values differ in white space at most.
func Equal(a, b json.RawMessage) bool {
	var x, y bytes.Buffer
	return json.Compact(&x, a) == nil && json.Compact(&y, b) == nil && bytes.Equal(x.Bytes(), y.Bytes())
}

// FromRuntime reports whether a key is the specification's, or one that runtimes
// or Multus add to an entry. libcni finds its own in any case of letters.
func FromRuntime(name string) bool {
	switch strings.ToLower(name) {
	case "cniversion", "cniversions", "name", "type", "capabilities", "args", "runtimeconfig", "prevresult", "dns", "deviceid", "pcibusid":
		return true
	}
	return strings.HasPrefix(name, "cni.dev/")
}
