// Package bench measures how fast pods get their network.
//
// An [Arm] is one way to connect pods, such as Sluice with its defaults or the reference
// bridge plugin. In a round, one arm gets a fresh throwaway node, and its pods go through
// libcni as a runtime's would: a wave of ADDs, a check that each pod has traffic, and a wave
// of DELs. The arms take turns round by round, so that a machine whose speed drifts affects
// them all alike. Compare only figures of one run.
//
// [RunTraffic] measures what the pods' traffic then gets, in the same way.
//
// The pods have no cgroups, so they are never paced: test/e2e measures that, on a real kubelet.
//
// There is no lock order to keep. The one mutex, a round's, guards its progress and is never
// held while another lock is taken. The locks that are measured belong to the plugins.
package bench
