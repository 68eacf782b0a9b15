// Package timinglog is the timing log: one line of JSON for each CNI call, in a
// file that many processes share with no daemon between them. A [Log] appends to it
// and rotates it, and a [Tail] follows it. The packages below it only read:
//
//	report     sums up a log, and says whether the network is why pods are slow
//	timeline   joins records with the rest of each pod's start, and says why pods are slow
//	waterfall  draws either as one HTML page
//
// The log must never fail a pod or hold it up for long. A writer that cannot get the
// lock appends without it, and readers skip damaged lines.
//
// # Locks
//
// There is one, which package logfile takes: a byte lock on the live file, held for one append or rotation. A
// writer takes no other lock while it holds this one, and waits for it for at most
// two seconds. Readers take none.
package timinglog
