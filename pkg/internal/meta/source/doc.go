// Package source finds the plugins that a node would run without Sluice, as its config folder is now.
//
// Other programs go on writing in that folder. A network rewrites its config. A mesh appends its
// plugin to the first file, which is ours. A chained CNI copies our file, and appends to the copy:
//
//	00-sluice.conflist   sluice, mesh            the runtime runs this list
//	05-chained.conflist  sluice, mesh, chained   a copy
//	10-net.conflist      net, portmap, mesh      the source, with the mesh's entry from before Sluice came
//
// The entry that install writes stands for the rest of the folder, in whichever file it ends up. So
// here it runs net, portmap and chained, and leaves the mesh to the runtime.
//
// Every call reads the folder, so this package does without libcni, which is slow to start.
package source
