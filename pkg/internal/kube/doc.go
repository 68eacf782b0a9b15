// Package kube is the group that talks to the Kubernetes API server, and the only one
// that may use client-go. No CNI call depends on it: pods start while the API server
// is down.
//
// This package makes the connection. It knows only the few kinds that Sluice uses,
// because client-go's clientset would link every API group and more than double the
// agent's size. The packages below it are:
//
//	nodes     follows the Node objects, for this node's subnets and its peers
//	policies  follows Pods, Namespaces and policies, for this node to enforce
//	pods      follows this node's pods, for pacing and for the report
//	events    puts an Event on a pod that is held or whose set-up was slow or failed, and on a policy that cannot be compiled
//	why       says whether a connection would pass, for sluicectl
//	drops     gathers the nodes' logs of denied connections, for sluicectl
//	clusterstatus  gathers the nodes' statuses, for sluicectl
//	starts    gathers each pod's start from the API server and the nodes, for sluicectl
//	removal   runs an uninstall on every node, for sluicectl
//	density   starts a burst of pods on one node and times it, for sluicectl
//
// # Locks
//
// The group takes no file lock itself. A mutex in it guards only data in memory, and
// is never held across a request to the API server or a change to the network.
package kube
