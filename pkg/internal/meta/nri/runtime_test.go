package nri

import (
	"os"
	"testing"

	"github.com/containerd/nri/pkg/api"
)

func TestWhichRuntimesCanWait(t *testing.T) {
	for version, want := range map[string]bool{"v2.3.2": true, "2.10.0+unknown": true, "v2.4.1-k3s1": true, "v3.0.0": true, "v2.3.1": false, "1.7.27": false, "": false} {
		if got := whyNoHooks("containerd", version) == ""; got != want {
			t.Errorf("that containerd %q can wait is %v", version, got)
		}
	}
	if whyNoHooks("cri-o", "2.4.0") == "" {
		t.Error("another runtime is taken for containerd")
	}
}

func TestOnlyOurOwnPodSaysWhereTheHookIs(t *testing.T) {
	container := func(sandbox, source string) *api.Container {
		return &api.Container{PodSandboxId: sandbox, Args: os.Args, Mounts: []*api.Mount{{Destination: "/opt/cni/bin", Source: source}}}
	}
	pods := []*api.PodSandbox{{Id: "theirs", Uid: "1"}, {Id: "nobody's"}, {Id: "ours", Uid: "2"}}
	containers := []*api.Container{container("theirs", "/var/lib/kubelet/pods/1/volume"), container("nobody's", "/tmp"), container("ours", "/home/kubernetes/bin")}
	for uid, want := range map[string]string{"2": "/home/kubernetes/bin/sluice", "3": "", "": ""} {
		if got := findProgram(Options{BinDir: "/opt/cni/bin", InPod: true, PodUID: uid}, pods, containers).onNode; got != want {
			t.Errorf("for the pod %q the hook is %q, want %q", uid, got, want)
		}
	}
}
