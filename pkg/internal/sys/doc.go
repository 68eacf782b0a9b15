// Package sys is the group of small helpers for Linux and the terminal. They know
// nothing of CNI or pods, and import nothing else of ours, so any package may use them.
//
//	atomicfile  replaces a file by a rename
//	console     writes text and tables for people
//	digest      turns names into fixed-size keys
//	dirwatch    calls a function when a folder changes
//	lockfile    many locks in one file, and a futex to wake another process
//	logfile     a log that is rotated by size, and a reader that follows it
//	pause       sleeps until a context ends
//	sysmon      cuts the Go runtime's cost in a short-lived process
//	version     the release that was built
//
// # Locks
//
// The order of lockfile's byte locks is up to each group that uses them. This group
// has one lock of its own: lockfile.Open takes a flock on the folder, only to remove
// something that is not a plain file. It waits for no other lock while it holds that
// one, so it may be called with any lock held.
package sys
