package conflist

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/containernetworking/cni/libcni"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
)

// DefaultDir is where runtimes look for configs unless they are told otherwise.
const DefaultDir = "/etc/cni/net.d"

// CiliumSuffix is what Cilium, in exclusive mode, appends to every other config's name.
const CiliumSuffix = ".cilium_bak"

// A File is a file that runtimes take for a config. It has a List or an Err.
type File struct {
	Path string
	List *List
	Err  error
	Ours bool // written by install, though it may be damaged since

	// Aside says that the file is really at Path + [source.AsideSuffix], where no runtime sees it.
	Aside bool
}

// A Folder is what a config folder held when it was read.
type Folder struct {
	Dir   string
	Files []File // in the order in which runtimes try them

	// CiliumRenamed has the paths of the configs that Cilium has renamed.
	CiliumRenamed []string
	// Orphans has the paths of sources that were set aside for a config of ours that is gone.
	Orphans []string
}

// Read reads every config in a folder. One that does not exist is empty.
func Read(dir string) (*Folder, error) {
	paths, err := libcni.ConfFiles(dir, []string{".conf", ".conflist", ".json", CiliumSuffix, source.AsideSuffix})
	if err != nil {
		return nil, err
	}
	f := &Folder{Dir: dir}
	var aside []string
	for _, path := range paths {
		if filepath.Ext(path) == source.AsideSuffix {
			if strings.HasSuffix(path, ".conflist"+source.AsideSuffix) {
				aside = append(aside, path)
			}
			continue
		}
		if strings.HasSuffix(path, CiliumSuffix) {
			f.CiliumRenamed = append(f.CiliumRenamed, path)
			continue
		}
		file := File{Path: path}
		file.List, file.Err = Load(path)
		switch _, err := os.Lstat(path); {
		case file.Err == nil:
			file.Ours = file.List.Marker != nil && strings.HasSuffix(path, source.NameSuffix) // or it is a copy
		case errors.Is(err, fs.ErrNotExist):
			continue // removed since the folder was listed
		case errors.Is(file.Err, fs.ErrPermission) && strings.HasSuffix(path, source.NameSuffix):
			return nil, file.Err // there is no telling whether Sluice is installed
		default:
			file.Ours = LooksOurs(path)
		}
		f.Files = append(f.Files, file)
	}
	f.addAside(aside)
	return f, nil
}

// LooksOurs reports whether a file that is damaged, or that Cilium has set
// aside, has the name and the marker of one that install wrote.
func LooksOurs(path string) bool {
	if !strings.HasSuffix(strings.TrimSuffix(path, CiliumSuffix), source.NameSuffix) {
		return false
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	data, err := os.ReadFile(path)
	return err == nil && bytes.Contains(data, cni.Quote(source.MarkerKey))
}

// Picked returns the config that runtimes use, or nil if there is none.
func (f *Folder) Picked() *File { return f.first(func(c File) bool { return !c.Aside }) }

// Ours returns the config that install wrote, or nil.
func (f *Folder) Ours() *File { return f.first(func(c File) bool { return c.Ours }) }

// Source returns the config that runtimes would use without ours, or if that is
// Multus, the one that Multus would adopt. It returns nil if there is none.
func (f *Folder) Source() *File {
	return f.first(func(c File) bool { return !c.Ours && !c.isMultus() })
}

// Sluice returns the first config that runs one of our plugins, whether
// install or a person wrote it, or nil.
func (f *Folder) Sluice() *File {
	return f.first(func(c File) bool { return c.Ours || c.Err == nil && c.List.Has(metaconfig.Type, ovsconfig.Type) })
}

// Multus returns Multus's config if runtimes would use that without ours, or nil.
func (f *Folder) Multus() *File {
	if c := f.first(func(c File) bool { return !c.Ours }); c != nil && c.isMultus() {
		return c
	}
	return nil
}

func (f *Folder) first(match func(File) bool) *File {
	for i, c := range f.Files {
		if match(c) {
			return &f.Files[i]
		}
	}
	return nil
}

func (c File) isMultus() bool { return c.Err == nil && c.List.IsMultus() }

// IsCopy reports whether another program has made the file from ours.
func (c File) IsCopy() bool { return !c.Ours && c.Err == nil && c.List.Marker != nil }

// Name returns the file's name without its folder.
func (c File) Name() string { return filepath.Base(c.Path) }
