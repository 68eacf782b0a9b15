package qos

import "testing"

func TestFromCgroup(t *testing.T) {
	for path, want := range map[string]Class{
		"/kubepods/pod9be2-4f1c":                      Guaranteed,
		"/kubepods/burstable/pod9be2":                 Burstable,
		"/kubepods/besteffort/pod9be2":                BestEffort,
		"/docker/4f1c/kubepods/besteffort/pod9be2":    BestEffort,
		"/besteffort/kubepods/pod9be2":                Guaranteed,
		"kubepods-pod9be2_4f1c.slice":                 Guaranteed,
		"kubepods-burstable-pod9be2.slice":            Burstable,
		"kubepods-besteffort-pod9be2.slice:crio:4f1c": BestEffort,
		"/kubepods.slice/kubepods-pod9be2.slice":      Guaranteed,
		"/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort.slice/kubelet-kubepods-besteffort-pod9be2.slice": BestEffort,
		"":                       Burstable,
		"/kubepods":              Burstable,
		"/kubepods/critical/pod": Burstable,
		"/machine.slice/podman":  Burstable,
	} {
		if got := FromCgroup(path); got != want {
			t.Errorf("%q is %v, want %v", path, got, want)
		}
	}
}
