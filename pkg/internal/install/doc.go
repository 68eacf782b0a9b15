// Package install puts Sluice on a node and takes it off again.
//
// The packages below it are:
//
//	conflist    reads a config folder as runtimes do, and finds mistakes in our entries
//	containerd  reads how containerd uses that folder
//	nrifiles    names the files through which a runtime starts sluice-nri
//	upkeep      installs again whenever the folder or the settings change, for the agent
//	status      says whether what is installed works
//
// Package meta/source says how our config stands for the rest of the folder, which other programs go on changing.
//
// Each operation works out all of its changes before it makes one, and makes
// them by renames in an order that leaves a working node after every step. It
// changes nothing that is already right, so it can be called again and again.
// What the node cannot run is refused before any change.
//
// # Locks
//
// There is one: a flock on the config folder, held for a whole operation, so that
// operations take turns across processes. No CNI call takes it, and its holder takes
// none of theirs, so an install never holds up a pod. Within it, [Ask] holds a mutex
// over its cache while a plugin answers. Package status takes no file lock.
package install
