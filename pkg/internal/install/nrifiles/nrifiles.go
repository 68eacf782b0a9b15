// Package nrifiles names the two files through which a runtime starts sluice-nri.
package nrifiles

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/sluice-cni/sluice/pkg/internal/meta/nri"
)

// Source is the program's name beside sluicectl. The others are where runtimes look.
const (
	Source  = "sluice-nri"
	Program = "/opt/nri/plugins/" + nri.Index + "-" + nri.Name
	Config  = "/etc/nri/conf.d/" + nri.Index + "-" + nri.Name + ".conf"
)

// Version is that of the format of [Config].
const Version = 1

// Folders are the contents of [Config]: the runtime's folders for CNI.
type Folders struct {
	V       int    `json:"v"`
	ConfDir string `json:"confDir"`
	BinDir  string `json:"binDir"`
}

// ReadFolders returns the zero Folders with an error.
func ReadFolders() (Folders, error) {
	var f Folders
	data, err := os.ReadFile(Config)
	if err == nil {
		err = json.Unmarshal(data, &f)
	}
	if err != nil {
		return Folders{}, fmt.Errorf(`reading %s: %w; "sluicectl install" writes it`, Config, err)
	}
	return f, nil
}

// IsThisProgram reports whether [Program] is still the file that this process runs.
func IsThisProgram() bool {
	running, runningErr := os.Stat("/proc/self/exe")
	installed, err := os.Stat(Program)
	return runningErr == nil && err == nil && os.SameFile(running, installed)
}
