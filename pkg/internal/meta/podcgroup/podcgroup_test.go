package podcgroup

import (
	"slices"
	"strings"
	"testing"
)

// Finding real cgroups is tested from outside, in test/wrapper.
func TestFromHint(t *testing.T) {
	const slice = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod9be2_4f1c.slice"
	for hint, want := range map[string]string{
		"/kubepods/burstable/pod9be2-4f1c":      "/kubepods/burstable/pod9be2-4f1c",
		"kubepods/pod1/":                        "/kubepods/pod1",
		"../../pod1":                            "/pod1",
		slice:                                   slice,
		"kubepods-burstable-pod9be2_4f1c.slice": slice,
		"kubepods-burstable-pod9be2_4f1c.slice:crio:4f1c": slice,
		"":                                       "",
		"/":                                      "",
		"/kubepods/burstable":                    "",
		"/kubepods/pod1/..":                      "",
		"kubepods-burstable.slice":               "",
		"machine.slice":                          "",
		strings.Repeat("a-", 600) + "pod1.slice": "",
	} {
		if got := fromHint(hint); got != want {
			t.Errorf("%.80q names %q, want %q", hint, got, want)
		}
	}
}

func TestCandidates(t *testing.T) {
	for root, cgroups := range map[string][]string{
		"": {
			"/kubepods/poda-b", "/kubepods/besteffort/poda-b", "/kubepods.slice/kubepods-poda_b.slice",
			"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_b.slice",
		},
		"kubelet":       {"/kubelet/kubepods/burstable/poda-b"},
		"kubelet.slice": {"/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-poda_b.slice"},
	} {
		for _, want := range cgroups {
			if got := candidates(root, "a-b"); !slices.Contains(got, want) {
				t.Errorf("under %q it tries %q, and not %q", root, got, want)
			}
		}
	}
}

func TestOnlyAPlainUIDIsLookedFor(t *testing.T) {
	for uid, want := range map[string]bool{"9be2-4F1c": true, "": false, "a/../b": false, "..": false, "a\x00b": false, strings.Repeat("a", 65): false} {
		if IsUID(uid) != want {
			t.Errorf("IsUID(%q) is %v", uid, !want)
		}
	}
}
