// Package hostfirewall is the part of the node's firewall that is not ours: the admin's, Docker's, ufw's.
//
// A packet must pass every table, so no rule in ours can outvote a drop in theirs. Where a chain drops
// forwarded packets only by its policy, we append an [Opening] for the bridge, after all of its own
// rules. Any other drop is the admin's will, and [Find] only names it.
//
// It knows nftables, which is also what iptables uses on most nodes, and iptables-legacy.
package hostfirewall
