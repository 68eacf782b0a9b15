// Package meta groups the parts of the meta-plugin, which decides when a CNI call runs and
// then passes it to its delegates. It knows nothing of what they do. pkg/wrapper joins the parts:
//
//	config     reads the sluice entry
//	podcgroup  finds the pod's cgroup
//	qos        ranks the pod
//	admission  has the call wait its turn, asking
//	  pace       whether too many sandboxes are starting,
//	  startup    whether it is a service's turn,
//	  reload     whether the runtime needs its lock back, and
//	  sizing     how many workers there are
//	chain      runs the delegates, with time limits and rollback
//	cell       is how pace, startup and sizing store their few numbers
//
// A container waits for its turn in the same way, with these:
//
//	nri        is the runtime's plugin, which gives the container a hook
//	hook       waits, through admission
//	podfacts   has what only the API server knows of the pod
//
// Each call is a process of its own, and there is no daemon. Calls coordinate through byte
// locks on files in the run folder, which the kernel releases however a process dies. What the
// files contain is only a hint: with junk in them, or a full disk, calls still go on.
//
// # Lock order
//
// A call takes these in order, and never waits for one while it holds a later one:
//
//  1. its attachment (network, container ID and interface), in sandboxes.v1
//  2. the gates of the queue in turns.v1 and then of that in pace.v1, each released before the next
//  3. its container ID and then its network namespace, in sandboxes.v1
//  4. the gates of its pool's queue, in queue.v1, released once it has a worker
//  5. a worker's slot, in queue.v1
//  6. whatever a delegate locks
//
// Within a queue the order is the lane, the turn, the class's gate, and the merge gates from
// the lowest class up. Entries in calls.v1 and starting.v1 are only ever tried, never waited
// for. The lock of startups.v1 is held for one change, with nothing taken under it, and is waited for
// only briefly. The timing log's lock is taken last, when all of these have been released.
package meta
