package invoke

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/containernetworking/cni/pkg/types/create"
)

// The runtime must read from what we print the result that we read from the delegate.
func FuzzParseResult(f *testing.F) {
	for _, seed := range []string{
		`null`, `{}{}`, `{"cniVersion":7}`, `{"cniVersion":"0.2.0","ip4":{"ip":"10.0.0.2/24"}}`,
		`{"cniVersion":"0.4.0","ips":[null,{"version":"4","address":"10.0.0.2/24"}],"routes":[{}],"vendor":1e999}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, stdout []byte) {
		ours, whole, err := ParseResult(stdout, "1.0.0")
		if err != nil {
			return
		}
		theirs, err := create.CreateFromBytes(whole)
		if err != nil {
			t.Fatalf("libcni cannot read %s: %v", whole, err)
		}
		a, _ := json.Marshal(ours)
		if b, _ := json.Marshal(theirs); !bytes.Equal(a, b) {
			t.Fatalf("we read %s and libcni %s", a, b)
		}
	})
}
