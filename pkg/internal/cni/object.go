package cni

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
)

// An Object is a JSON object whose values are kept as they were written, so
// that unknown keys and numbers of any size pass through unchanged.
type Object map[string]json.RawMessage

// ParseObject splits a config into its keys.
func ParseObject(data []byte) (Object, error) {
	var o Object
	err := json.Unmarshal(data, &o)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, Errorf(types.ErrDecodingFailure, "the config is not JSON: %w at byte %d", err, syntax.Offset)
	}
	if err != nil || o == nil {
		return nil, Errorf(types.ErrDecodingFailure, "the config must be a JSON object")
	}
	return o, nil
}

// JSON joins the keys again, in sorted order.
func (o Object) JSON() []byte {
	out := []byte{'{'}
	for i, key := range slices.Sorted(maps.Keys(o)) {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(append(out, Quote(key)...), ':'), o[key]...)
	}
	return append(out, '}')
}

// Has reports whether a key is there and not null.
func (o Object) Has(key string) bool {
	raw, ok := o[key]
	return ok && string(raw) != "null"
}

// Quote returns s as a JSON string.
func Quote(s string) json.RawMessage {
	quoted, _ := json.Marshal(s) // a string always encodes
	return quoted
}

// BadKey returns CNI error 7 for one key of the config.
func BadKey(key, format string, args ...any) error {
	return Errorf(types.ErrInvalidNetworkConfig, "config key %q %s", key, fmt.Sprintf(format, args...))
}

// Get decodes one key into dst. An absent or null key leaves dst as it is.
func Get[T any](o Object, key string, dst *T) error {
	if !o.Has(key) {
		return nil
	}
	var value T
	err := json.Unmarshal(o[key], &value)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return BadKey(strings.TrimSuffix(key+"."+mismatch.Field, "."), "has a JSON %s where %s belongs", mismatch.Value, kindOf(mismatch.Type))
	}
	if err != nil {
		return BadKey(key, "is wrong: %v", err)
	}
	*dst = value
	return nil
}

func kindOf(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "an object"
	default:
		return "a whole number in range"
	}
}

// GetInt is [Get] for a whole number between two bounds.
func GetInt[T int | int64](o Object, key string, dst *T, lowest, highest T) error {
	if !o.Has(key) {
		return nil
	}
	n, err := strconv.ParseInt(string(o[key]), 10, 64)
	if err != nil || n < int64(lowest) || n > int64(highest) {
		return BadKey(key, "is %.40s: use a whole number from %d to %d", o[key], lowest, highest)
	}
	*dst = T(n)
	return nil
}

// GetPath is [Get] for an absolute path. A relative one would depend on where
// the runtime happened to start.
func GetPath(o Object, key string, dst *string) error {
	value := *dst
	if err := Get(o, key, &value); err != nil {
		return err
	}
	if !filepath.IsAbs(value) || strings.ContainsRune(value, 0) || filepath.Clean(value) == "/" {
		return BadKey(key, "is %.80q: use an absolute path, such as %q", value, *dst)
	}
	*dst = filepath.Clean(value)
	return nil
}

// Globs is a list of Kubernetes namespaces, or patterns such as "trial-*".
type Globs []string

// Validate returns an error that names key if a pattern is malformed.
func (g Globs) Validate(key string) error {
	for _, pattern := range g {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			return BadKey(key, `has the malformed pattern %.80q: use a namespace, or a glob such as "trial-*"`, pattern)
		}
	}
	return nil
}

// Match reports whether any pattern matches the namespace.
func (g Globs) Match(namespace string) bool {
	return slices.ContainsFunc(g, func(pattern string) bool {
		ok, _ := path.Match(pattern, namespace) // Validate has seen the pattern
		return ok
	})
}

// Array joins JSON values into an array, leaving each as it is.
func Array(values []json.RawMessage) json.RawMessage {
	out := []byte{'['}
	for i, value := range values {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, value...)
	}
	return append(out, ']')
}
