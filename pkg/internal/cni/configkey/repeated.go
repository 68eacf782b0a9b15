package configkey

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
)

// CheckRepeats returns an error if an object, at any depth of well-formed JSON,
// has one key twice with different values. Runtimes keep only the last, so a plugin
// never learns of it: this is for the programs that read the file. It does not look
// into "delegates", which may be other people's entries.
func CheckRepeats(data json.RawMessage) error { return checkRepeats("", bytes.TrimSpace(data)) }

func checkRepeats(path string, data json.RawMessage) error {
	kind := KindOf(data)
	if kind != List && kind != Object {
		return nil
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	if _, err := dec.Token(); err != nil {
		return err
	}
	seen := cni.Object{}
	for i := 0; dec.More(); i++ {
		inner := fmt.Sprintf("%s[%d]", path, i)
		if kind == Object {
			name, err := dec.Token()
			if err != nil {
				return err
			}
			inner = strings.TrimPrefix(fmt.Sprint(path, ".", name), ".")
		}
		var value json.RawMessage
		if err := dec.Decode(&value); err != nil {
			return err
		}
		if name := inner[len(path):]; commentedOut(strings.TrimPrefix(name, ".")) {
			continue
		}
		if first, again := seen[inner]; again && !Equal(first, value) {
			return cni.BadKey(inner, "is there twice, and only the last would count: merge the two")
		}
		if seen[inner] = value; inner == "delegates" {
			continue
		}
		if err := checkRepeats(inner, value); err != nil {
			return err
		}
	}
	return nil
}
