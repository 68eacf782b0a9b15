// Package state is what the OVS delegate remembers of one bridge until the next
// boot: which pod has which slot, each pod's record, the peers, the policies and
// the config in force. It also has the locks, whose order is in the doc of package ovs.
//
// Nothing here is synced to disk, and the folder may be lost at any moment: all
// but the peers and policies can be rebuilt from OVSDB. What is missing, or junk, reads as
// empty. Any other failure to read is an error, and never taken for absence.
package state

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// The names carry the version of the layout.
const (
	locksFile    = "locks.v1"
	tableFile    = "slots.v1"
	podsDir      = "pods.v1"
	peersDir     = "peers.v1"
	configFile   = "config.v1"
	lastADDFile  = "last-add.v2"
	policiesFile = "policies.v1"
)

// A Store is one user's handle on a bridge's state. It is not safe for
// concurrent use. Closing it lets go of its locks.
type Store struct {
	dir          string
	reservations string // the path of that file, which counts the changes to the table

	locks lockfile.File
	// folder is the one in which locks was opened. All writes go through it, so that
	// a lock in a folder that has been removed gives no right to write in its successor.
	folder   *os.Root
	pod      model.ID // whose lock is held by LockPod
	reopened int
	probe    lockfile.File // locks, opened only to look
}

// Open returns a handle. It makes nothing until a lock is taken.
func Open(stateDir, ovsRunDir, bridge string) *Store {
	return &Store{dir: filepath.Join(stateDir, bridge), reservations: reservationsPath(ovsRunDir, bridge)}
}

// Exists reports whether the folder may be there.
func (s *Store) Exists() bool {
	_, err := os.Lstat(s.dir)
	return !isAbsent(err)
}

// Bridges returns those that have a folder.
func Bridges(stateDir string) (names []string) {
	entries, _ := os.ReadDir(stateDir) // most nodes have none
	for _, entry := range entries {
		if _, err := os.Lstat(filepath.Join(stateDir, entry.Name(), locksFile)); err == nil {
			names = append(names, entry.Name())
		}
	}
	return names
}

// Remove removes the bridge's folder, and the one above if that empties it.
func (s *Store) Remove() error {
	err := os.RemoveAll(s.dir)
	_ = os.Remove(filepath.Dir(s.dir))
	return err
}

// Close lets go of every lock.
func (s *Store) Close() {
	s.locks.Release()
	s.probe.Release()
	if s.folder != nil {
		_ = s.folder.Close()
	}
	s.locks, s.probe, s.folder = lockfile.File{}, lockfile.File{}, nil
}

func (s *Store) open() (err error) {
	if s.folder != nil {
		return nil
	}
	if s.locks, err = lockfile.Open(filepath.Join(s.dir, locksFile)); err == nil {
		// On a full disk the file stays short, and the departures are unknown.
		if errors.Is(unix.Fallocate(int(s.locks.Fd()), 0, 0, departuresSize), unix.EOPNOTSUPP) {
			_ = s.locks.Truncate(departuresSize)
		}
		s.folder, err = os.OpenRoot(s.dir)
	}
	if err != nil {
		s.Close()
		return fmt.Errorf("the state folder is unusable: %w; make it writable, or set stateDir", err)
	}
	return nil
}

// maxFile is more than the largest config, and the limit for policies.
const maxFile = 64 << 20

// read returns a file's contents, or nil if a plain file is not there.
func (s *Store) read(name string) ([]byte, error) { return s.readUpTo(name, maxFile) }

func (s *Store) readUpTo(name string, limit int64) ([]byte, error) {
	path := filepath.Join(s.dir, name)
	f, err := lockfile.OpenToRead(path)
	if err != nil {
		if info, statErr := os.Lstat(path); isAbsent(err) || isAbsent(statErr) || (statErr == nil && !info.Mode().IsRegular()) {
			return nil, nil
		}
		return nil, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, min(info.Size(), limit))
	n, err := io.ReadFull(f, data)
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		err = nil // it has just been cut short, which its checksum will show
	}
	return data[:n], err
}

// list returns the names in a folder, or none if that is not there.
func (s *Store) list(dir string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, dir))
	if isAbsent(err) {
		return nil, nil
	}
	return entries, err
}

func isAbsent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) }

// write makes a new file, in place of any junk at its path or its folder's.
func (s *Store) write(name string, data []byte) error {
	if err := s.open(); err != nil {
		return err
	}
	const flags = os.O_WRONLY | os.O_CREATE | os.O_EXCL
	f, err := s.folder.OpenFile(name, flags, 0o600)
	if err != nil {
		s.makeDir(filepath.Dir(name))
		_ = s.folder.RemoveAll(name)
		f, err = s.folder.OpenFile(name, flags, 0o600)
	}
	if err == nil {
		_, err = f.Write(data)
		_ = f.Close()
	}
	if err != nil {
		return fmt.Errorf("writing in %s: %w; free some space there, or set stateDir", s.dir, err)
	}
	return nil
}

// makeDir makes a folder, in place of any junk at its path. A write in it reports a failure.
func (s *Store) makeDir(name string) {
	if info, err := s.folder.Lstat(name); err == nil && !info.IsDir() {
		_ = s.folder.Remove(name)
	}
	_ = s.folder.Mkdir(name, 0o700)
}

// writeAt changes part of a file. That needs no free space, and a kill cannot leave it half done.
func (s *Store) writeAt(name string, data []byte, offset int) error {
	if err := s.open(); err != nil {
		return err
	}
	f, err := s.folder.OpenFile(name, os.O_WRONLY|unix.O_NONBLOCK, 0)
	if err == nil {
		_, err = f.WriteAt(data, int64(offset))
		_ = f.Close()
	}
	if err != nil {
		return fmt.Errorf("writing in %s: %w", s.dir, err)
	}
	return nil
}

// partSuffix ends the name of a file that is still being written.
const partSuffix = ".new"

// replace is write for a file that may be read meanwhile, or must outlive a kill.
func (s *Store) replace(name string, data []byte) error {
	if err := s.write(name+partSuffix, data); err != nil {
		return err
	}
	if info, err := s.folder.Lstat(name); err == nil && info.IsDir() {
		_ = s.folder.RemoveAll(name)
	}
	return s.folder.Rename(name+partSuffix, name)
}

// remove removes a file, or whatever is in its place.
func (s *Store) remove(name string) error {
	if err := s.open(); err != nil {
		return err
	}
	if info, err := s.folder.Lstat(filepath.Dir(name)); isAbsent(err) || (err == nil && !info.IsDir()) {
		return nil
	}
	return s.folder.RemoveAll(name)
}
