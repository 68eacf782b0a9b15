// Package startup lets services start in turn: containers that keep a CPU busy for seconds
// before they serve, and whose probes would kill them if too many shared it.
//
// A turn is a pod's, and covers the containers that the kubelet starts one after another. So a
// service never waits for its own sidecar. A pod asks for its turn in one of three places:
//
//	a container's hook  which waits at the head of a line: [Table.Wait]
//	the pod's ADD       which waits in the same line, where the runtime can run no such hook
//	the NRI plugin      which cannot wait, and says go, wait or come back: [Table.Create]
//
// No process stays to watch a pod. Whoever next asks for a turn reads the cgroups of the pods in
// the [Table], and notes what each workload took. Whatever cannot be read or written means that
// the pod is not held.
package startup
