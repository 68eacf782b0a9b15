// Package cni is the plugin's side of the CNI protocol: reading a call, and answering it
// with a result or an error. The packages below it are the caller's side and the config's:
//
//	invoke     finds another plugin, calls it, and reads its answer as libcni would
//	process    runs that plugin so that it and its children can always be ended
//	configkey  finds typing mistakes in the keys of a config
//
// They stand in for the CNI project's skel and invoke packages. skel reads input of any size,
// looks for the host's namespace only after the call has run, and cannot serve a call that
// never left the process. invoke cannot end a plugin's children.
//
// Nothing here knows what a plugin does, and nothing takes a lock. So there is no lock order:
// callers run plugins while they hold their own, which is why every run has a time limit.
package cni
