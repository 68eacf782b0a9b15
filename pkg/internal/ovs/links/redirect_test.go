package links

import (
	"testing"

	"github.com/containernetworking/plugins/pkg/utils"
)

func TestShaperNameIsTheBandwidthPlugins(t *testing.T) {
	for _, id := range []string{"", "pod", "0123456789abcdef0123456789abcdef"} {
		if got, want := ShaperName("pods", id), utils.MustFormatHashWithPrefix(15, "bwp", "pods"+id); got != want {
			t.Errorf("for %q it is %s, want %s", id, got, want)
		}
	}
}
