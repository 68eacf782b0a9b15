package state

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// policiesVersion is their format. Version 1 had no ClusterNetworkPolicies and no audit mode, and reads as it is.
const policiesVersion = 2

type policiesRecord struct {
	V        int             `json:"v"`
	Sum      uint64          `json:"sum,string"`
	Policies json.RawMessage `json:"policies"`
}

func policiesSum(data []byte) uint64 { return digest.Of(string(data)) | 1 }

// Policies returns the stored ones. Their Version is 0 if there are none. If they are damaged, they are also Unknown.
func (s *Store) Policies() (p model.Policies, err error) {
	data, err := s.read(policiesFile)
	var r policiesRecord
	if json.Unmarshal(data, &r) != nil || r.V < 1 || r.V > policiesVersion || r.Sum != policiesSum(r.Policies) || json.Unmarshal(r.Policies, &p) != nil {
		return model.Policies{Unknown: data != nil}, err
	}
	p.Version = r.Sum
	return p, nil
}

// EncodedPolicies are policies with their Version, and their stored form.
type EncodedPolicies struct {
	model.Policies
	data []byte
}

// EncodePolicies works both out.
func EncodePolicies(p model.Policies) EncodedPolicies {
	body, _ := json.Marshal(p) // nothing in them can fail
	p.Version = policiesSum(body)
	return EncodedPolicies{p, fmt.Appendf(nil, `{"v":%d,"sum":"%d","policies":%s}`, policiesVersion, p.Version, body)}
}

// HasPolicies reports whether just these are stored.
func (s *Store) HasPolicies(p EncodedPolicies) bool {
	data, _ := s.read(policiesFile) // writing them says what is wrong
	return bytes.Equal(data, p.data)
}

// WritePolicies stores them. If it cannot, it removes the old ones, which no repair must bring back.
// An empty file, which needs no space, then says that some pods should be closed.
func (s *Store) WritePolicies(p EncodedPolicies) error {
	err := fmt.Errorf("the policies for this node come to %d MB, and the limit is %d: select fewer pods", len(p.data)>>20, maxFile>>20)
	if len(p.data) <= maxFile {
		err = s.replace(policiesFile, p.data)
	}
	if err != nil {
		_ = s.remove(policiesFile + partSuffix)
		if _ = s.remove(policiesFile); p.Isolate() {
			_ = s.write(policiesFile, nil)
		}
	}
	return err
}

// PoliciesStamp is the start of the stored policies, which has their version. It is "" if there are none.
func (s *Store) PoliciesStamp() string {
	start, _ := s.readUpTo(policiesFile, 64)
	return string(start)
}
