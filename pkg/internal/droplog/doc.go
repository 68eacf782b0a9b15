// Package droplog is the log of denied connections: one line of JSON for each, or for
// its repeats. The agent's [Recorder] writes it from what the switch and the firewall count.
// "sluicectl drops" reads it into a [Summary], and [Suggest] makes NetworkPolicies of that.
//
// # Locks
//
// It has none of its own. Package logfile holds one on the live file for each append.
package droplog
