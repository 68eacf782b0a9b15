// Package ovs groups the packages of the Open vSwitch network.
//
// One pure function, description.Of, says all that a node should have.
// Inspection is the difference between that and what is there, and repair
// applies the difference. An ADD applies its own pod's part.
//
//	verbs        ADD, DEL, CHECK, GC and STATUS, each a list of steps
//	trace        what the switch does with a packet, and what it has denied
//	reconcile    read the node, compare, apply the difference; the agent's loop
//	cluster      what comes from Kubernetes: the other nodes, and the policies
//	site         one bridge on one node: its config in force, stores, locks and connections
//	description  what a node should have, and how it differs
//	pipeline     flows                         ┐
//	firewall     the nftables tables           │ plain data in; they know
//	hostfirewall other programs' chains        │
//	wireguard    encryption's device and key   │
//	links        links, addresses and routes   │ no store, request or config
//	bridge       rows in OVSDB, the daemons    ┘
//	policy       Kubernetes' policies to plain data; only the agent and sluicectl link it
//	ipam         addresses, built in or from a plugin
//	state        the state folder, and the locks
//	config       the entry in a network config
//	model        plain data
//	wire/        clients for OVSDB and OpenFlow
//
// Each package imports only those below it, but for policy, which none of them does.
//
// A new flow goes in pipeline, and raises description.Revision. A new input from Kubernetes is
// watched in the group kube, and comes in through cluster. A new step of this network's ADD goes in verbs;
// one for every wrapped network goes in pkg/wrapper.
//
// # Lock order
//
// A pod's lock, then the table lock, then the repair lock. Whoever holds the
// table lock only tries a pod's lock or a slot's, and never waits for one, but for a few seconds in a migration. The batch
// lock is only ever tried, and an ADD waits for its batch without the table lock.
//
// ADD and DEL hold the table lock only while they read and write the state folder.
// Repair holds it while it waits for the switch, and for an IPAM plugin. It does so
// under a deadline, and gives up once the switch hangs. A change of peers or
// policies holds only the repair lock. Inspection takes no lock.
package ovs
