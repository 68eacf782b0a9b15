package state

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

type policiesRecord struct {
	V        int             `json:"v"`
	Sum      uint64          `json:"sum,string"`
	Policies json.RawMessage `json:"policies"`
}

func policiesSum(data []byte) uint64 { return digest.Of(string(data)) | 1 }

// Policies returns the stored ones. Their Version is 0 if there are none, or they are damaged.
func (s *Store) Policies() (p model.Policies, err error) {
	data, err := s.read(policiesFile)
	var r policiesRecord
	if json.Unmarshal(data, &r) != nil || r.V != recordVersion || r.Sum != policiesSum(r.Policies) || json.Unmarshal(r.Policies, &p) != nil {
		return model.Policies{}, err
	}
	p.Version = r.Sum
	return p, nil
}

// EncodePolicies returns their stored form and their version.
func EncodePolicies(p model.Policies) (data []byte, version uint64) {
	body, _ := json.Marshal(p) // nothing in them can fail
	version = policiesSum(body)
	return fmt.Appendf(nil, `{"v":%d,"sum":"%d","policies":%s}`, recordVersion, version, body), version
}

// WritePolicies stores them. If it cannot, it removes the old ones, which no repair must bring back.
func (s *Store) WritePolicies(data []byte) error {
	err := fmt.Errorf("the policies for this node come to %d MB, and the limit is %d: select fewer pods", len(data)>>20, maxFile>>20)
	if len(data) <= maxFile {
		err = s.replace(policiesFile, data)
	}
	if err != nil {
		_ = s.remove(policiesFile + ".new")
		_ = s.remove(policiesFile)
	}
	return err
}

// PoliciesStamp is cheap to get, and changes whenever the stored policies do. It is "" if there are none.
func (s *Store) PoliciesStamp() string {
	info, err := os.Lstat(filepath.Join(s.dir, policiesFile))
	if err != nil {
		return ""
	}
	return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
}
