package wireguard

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/sluice-cni/sluice/pkg/internal/sys/atomicfile"
)

// KeyFile outlasts a reboot, since peers know the node by its key. It has the form that wg genkey prints.
func (o Of) KeyFile() string { return filepath.Join("/var/lib/sluice/wireguard.v1", string(o)+".key") }

// ReadKey returns the zero key if there is no file.
func (o Of) ReadKey() (PrivateKey, error) {
	text, err := os.ReadFile(o.KeyFile())
	if errors.Is(err, fs.ErrNotExist) {
		return PrivateKey{}, nil
	} else if err != nil {
		return PrivateKey{}, err
	}
	key, err := wgtypes.ParseKey(strings.TrimSpace(string(text)))
	if err != nil || key == (wgtypes.Key{}) {
		return PrivateKey{}, errors.New("it should hold 32 random bytes in base64, as wg genkey prints them")
	}
	return PrivateKey(key), nil
}

// NewKey returns a random one.
func NewKey() (PrivateKey, error) {
	key, err := wgtypes.GeneratePrivateKey()
	return PrivateKey(key), err
}

// WriteKey stores it, for root alone to read.
func (o Of) WriteKey(k PrivateKey) error {
	err := os.MkdirAll(filepath.Dir(o.KeyFile()), 0o700)
	if err == nil {
		err = atomicfile.Write(o.KeyFile(), []byte(wgtypes.Key(k).String()+"\n"), 0o600)
	}
	if err != nil {
		return fmt.Errorf("storing the node's WireGuard key: %w", err)
	}
	return nil
}

// RemoveKey removes the file, and the folders above if that empties them.
func (o Of) RemoveKey() error {
	err := os.RemoveAll(o.KeyFile())
	if dir := filepath.Dir(o.KeyFile()); os.Remove(dir) == nil {
		_ = os.Remove(filepath.Dir(dir))
	}
	return err
}
