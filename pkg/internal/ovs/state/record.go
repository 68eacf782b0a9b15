package state

import (
	"fmt"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// recordVersion is the format of the records of pods and of the config.
const recordVersion = 2

// seal puts a version and a checksum at the start of a JSON object. The checksum
// finds damage that leaves the JSON well-formed, and a record that is stored under another's name.
func seal(name string, object []byte) string {
	return fmt.Sprintf(`{"v":%d,"sum":"%x",%s`, recordVersion, digest.Of(name, string(object)), object[1:])
}

// unseal returns a record's version and checksum, and the object without them.
func unseal(text string) (version int, sum uint64, object string) {
	head, rest, _ := strings.Cut(text, `",`)
	_, _ = fmt.Sscanf(head, `{"v":%d,"sum":"%x`, &version, &sum) // a damaged one has no version, or the wrong sum
	return version, sum, "{" + rest
}
