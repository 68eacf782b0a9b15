package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wireguard"
)

func (s node) wireGuard() wireguard.Of { return wireguard.Of(s.Config.Bridge) }

func (s node) hasEncryption() bool { return s.Config.Encryption != model.Unencrypted }

// checkEncryption returns the reason why the node cannot have the config's.
func (s node) checkEncryption() error {
	if !s.hasEncryption() {
		return nil
	}
	if !links.HasWireGuard() {
		return cni.BadKey("encryption", `needs WireGuard, which this node's kernel lacks: load it with "modprobe wireguard", or use Linux 5.6 or later`)
	}
	devices, err := links.WireGuardDevices()
	if i := slices.IndexFunc(devices, func(name string) bool { return name != model.WireGuardName(s.Config.Bridge) }); i >= 0 {
		return cni.BadKey("encryption", "is on for another network of this node, which has the device %s: only one can have it", devices[i])
	}
	return err
}

// readEncryption takes the node's key from its file. Without that it is the device's, and without either a repair makes one.
func (s node) readEncryption(v *snapshot, why purpose) (err error) {
	if v.have.WireGuard, err = s.wireGuard().Read(s.hasEncryption()); err != nil || !s.hasEncryption() {
		return err
	}
	key, none := &v.inputs.PrivateKey, wireguard.PrivateKey{}
	*key, v.keyErr = s.wireGuard().ReadKey()
	v.keyIsGone = *key == none && v.keyErr == nil
	for _, d := range v.have.WireGuard.Devices {
		*key = cmp.Or(*key, d.Key)
	}
	if *key == none && v.keyIsGone && why == forRepair {
		*key, err = wireguard.NewKey()
	}
	return err
}

// keyDifferences has what is wrong with the key's file. One that is damaged may be a person's slip, and is not written over.
func (s node) keyDifferences(v *snapshot) []description.Difference {
	d := description.Difference{Kind: description.KindWireGuard, Name: "the key file " + s.wireGuard().KeyFile(), Problem: "is gone", Minor: true}
	if v.keyErr != nil {
		d.Problem, d.Minor = fmt.Sprintf("cannot be read (%v): correct it, or remove it", v.keyErr), v.inputs.PrivateKey != wireguard.PrivateKey{}
	} else if !v.keyIsGone {
		return nil
	}
	return []description.Difference{d}
}

// removeStrayRules reports whether a rule led unmarked packets into the device. The snapshot then has the wrong way to the peers.
func (r *repair) removeStrayRules(v snapshot) bool {
	strays := slices.DeleteFunc(slices.Clone(v.WireGuard.Rules.Remove), func(rule wireguard.Rule) bool { return rule.Mark == model.EncryptedMark })
	r.note(each(strays, r.wireGuard().DeleteRule))
	return len(strays) > 0
}

// raiseEncryption comes before the firewall and the flows that lead packets this way.
func (r *repair) raiseEncryption(v snapshot) error {
	if v.keyIsGone {
		if err := r.wireGuard().WriteKey(v.inputs.PrivateKey); err != nil {
			// Peers must not learn a key that a reboot would lose.
			v.WireGuard.Devices.Set = nil
			r.note(err)
		}
	}
	return raise(r.wireGuard(), v.WireGuard)
}

func raise(w wireguard.Of, c description.WireGuardChange) error {
	return cmp.Or(each(c.Devices.Set, w.SetDevice), each(c.Addresses.Set, w.AddAddress), w.ChangePeers(c.Peers.Set, c.Peers.Remove),
		w.SetRoutes(c.Routes.Set), each(c.Rules.Set, w.AddRule))
}

// lower comes after them. The device goes last, so that whatever a kill leaves is found again.
func lower(w wireguard.Of, c description.WireGuardChange) error {
	if err := errors.Join(each(c.Routes.Remove, w.DeleteRoute), each(c.Rules.Remove, w.DeleteRule), each(c.Addresses.Remove, w.DeleteAddress)); err != nil {
		return err
	}
	return each(c.Devices.Remove, w.DeleteDevice)
}

func (s node) removeEncryption() error {
	have, err := s.wireGuard().Read(true)
	if err != nil {
		return err
	}
	return errors.Join(lower(s.wireGuard(), description.Compare(description.Node{}, description.Node{WireGuard: have}).WireGuard), s.wireGuard().RemoveKey())
}

// An EncryptionStatus is what the node's device has. It is zero without encryption.
type EncryptionStatus struct {
	Mode      model.Encryption
	PublicKey model.PublicKey
	Peers     []PeerStatus // by name
}

// A PeerStatus is what the device knows of another node.
type PeerStatus struct {
	Name          string
	Address       netip.Addr
	PublicKey     model.PublicKey
	SharesKey     bool // with this node or another
	LastHandshake time.Time
}

func (s node) encryptionStatus(v snapshot) (status EncryptionStatus) {
	if status.Mode = s.Config.Encryption; !s.hasEncryption() {
		return status
	}
	for _, d := range v.have.WireGuard.Devices {
		status.PublicKey = d.Key.Public()
	}
	handshakes, owners := map[model.PublicKey]time.Time{}, map[model.PublicKey]int{status.PublicKey: 1}
	for _, p := range v.have.WireGuard.Peers {
		handshakes[p.Key] = p.LastHandshake
	}
	peers := description.TunnelsOf(v.inputs.Peers, v.inputs.Uplinks, netip.Addr{}, nil).Peers
	for _, p := range peers {
		owners[p.PublicKey]++
	}
	for _, name := range slices.Sorted(maps.Keys(peers)) {
		p := peers[name]
		status.Peers = append(status.Peers, PeerStatus{name, p.Address, p.PublicKey, !p.PublicKey.IsZero() && owners[p.PublicKey] > 1, handshakes[p.PublicKey]})
	}
	return status
}
