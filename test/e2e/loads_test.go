//go:build e2e

package e2e

import (
	"fmt"
	"runtime"
	"time"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// A load is a burst of replicas, and what else is on the node meanwhile.
type load struct {
	name, title string
	replicas    int

	// A replica is one of these. With none, it serves at once.
	warmUp time.Duration // the CPU time that it first needs; it has no probe
	spec   string        // its pod's, as JSON
	file   string        // a manifest

	afterInit bool // an init container holds all replicas until one instant, from which the times count
	spinning  int  // pods that use all the CPU they get, started just before the burst
	noImage   int  // pods that get a sandbox and no container, created just ahead of the burst
	noSandbox int  // and those that get their network, and then no sandbox

	// crashLoops is true if its pods may never serve without pacing. That arm then gets crashLoopLimit.
	crashLoops bool
	// pacedOnly is true if the last pod is compared with the CPU time that the replicas need, which is needs.
	pacedOnly bool
	needs     time.Duration
	targets   [3]float64 // for the first, median and last pod, as a share of their times without pacing; 0 for none
}

const (
	crashLoopLimit = 90 * time.Second
	tomcatFile     = "deploy/examples/tomcat/tomcat.yaml"
	readinessProbe = `"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}`
)

// container returns one that runs the workload, as JSON. args is a list of JSON strings, and more has more keys.
func container(name, args string, more ...string) string {
	text := fmt.Sprintf(`{"name": %q, "image": %q, "imagePullPolicy": "Never", "args": [%s]`, name, cluster.WorkloadImage, args)
	for _, key := range more {
		text += ", " + key
	}
	return text + "}"
}

// service returns a container that serves after that much CPU time on one thread.
func service(cpu string, more ...string) string {
	return container("main", fmt.Sprintf(`"work", %q, "1"`, cpu), append(more, readinessProbe)...)
}

// livenessProbe kills a container that has not served after that many seconds.
func livenessProbe(seconds int) string {
	return fmt.Sprintf(`"livenessProbe": {"tcpSocket": {"port": 8080}, "initialDelaySeconds": %d, "periodSeconds": 3, "failureThreshold": 3}`, seconds-6)
}

var withVolume = `"volumes": [{"name": "data", "hostPath": {"path": "/run"}}], "containers": [` +
	container("main", `"serve"`, `"volumeMounts": [{"name": "data", "mountPath": "/data", "readOnly": true}]`) + `]`

var (
	jvms     = load{name: "jvms", title: "16 Tomcats that liveness kills after 30 s", replicas: 16, file: tomcatFile, crashLoops: true}
	services = load{name: "services", title: "10 services of 6 s of CPU", replicas: 10, spec: `"containers": [` + service("6s") + `]`, targets: [3]float64{0.4, 0.7, 1.05}}
	pulled   = load{
		name: "pulled", title: "16 services of 2 s, whose init containers end together", replicas: 16, afterInit: true,
		spec: `"containers": [` + service("2s") + `]`, targets: [3]float64{0.3, 0.65, 1.05},
	}
	longLine = load{
		name: "long", title: "30 services of 12 s that liveness kills after 36 s", replicas: 30, pacedOnly: true, needs: 30 * 12 * time.Second,
		spec: `"containers": [` + service("12s", livenessProbe(36)) + `]`, targets: [3]float64{2: 1.15},
	}
	// limited has a sidecar of each kind, eight threads, a CPU limit, and the guaranteed class.
	limited = load{
		name: "limited", title: "8 guaranteed services of 3 s, with limits, sidecars and 8 threads", replicas: 8, targets: [3]float64{1.15, 1.15, 1.15},
		spec: `"initContainers": [` + container("before", "", `"restartPolicy": "Always"`, limits("10m")) + `], "containers": [` +
			container("main", `"work", "3s", "8"`, readinessProbe, livenessProbe(30), limits("200m")) + `, ` + container("after", "", limits("10m")) + `]`,
	}
	// threaded is burstable, and can use both CPUs by itself.
	threaded = load{
		name: "threaded", title: "12 burstable services of 4 s, with sidecars and 8 threads", replicas: 12, targets: [3]float64{0.4, 0.7, 1.05},
		spec: `"containers": [` + container("before", "") + `, ` +
			container("main", `"work", "4s", "8"`, readinessProbe, `"resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": "2"}}`) + `, ` + container("after", "") + `]`,
	}

	volume  = load{name: "volume", title: "100 pods that serve at once, with a hostPath volume", replicas: 100, spec: withVolume, targets: [3]float64{0.4, 0.7, 1.1}}
	crowded = load{
		name: "crowded", title: "40 of those, beside 2 that spin and 20 whose image is missing", replicas: 40, spec: withVolume,
		spinning: 2, noImage: 20, targets: [3]float64{1.15, 1.15, 1.15},
	}
	light = load{name: "light", title: "100 pods that serve at once", replicas: 100, targets: [3]float64{0.4, 0.7, 1.1}}
	heavy = load{name: "heavy", title: "40 pods that first need 1 s of CPU", replicas: 40, warmUp: time.Second, targets: [3]float64{0.5, 0.65, 1.1}}
	busy  = load{name: "busy", title: "40 pods beside others that never stop using CPU", replicas: 40, spinning: 2 * runtime.NumCPU(), targets: [3]float64{1.25, 1.25, 1.25}}
	stuck = load{name: "stuck", title: "40 pods behind 10 that can never start", replicas: 40, noImage: 5, noSandbox: 5, targets: [3]float64{1.25, 1.25, 1.25}}
)

func limits(cpu string) string {
	return fmt.Sprintf(`"resources": {"limits": {"cpu": %q, "memory": "64Mi"}}`, cpu)
}
