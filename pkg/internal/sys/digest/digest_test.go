package digest

import "testing"

// Running pods are found again by these keys after an upgrade.
func TestKeysNeverChange(t *testing.T) {
	if got := Of("pods", "4f1c", "eth0"); got != 0x8cdaa5f9a1f75e6 {
		t.Errorf("the key is now %#x", got)
	}
}

func TestPartsDoNotRunTogether(t *testing.T) {
	if Of("ab", "c") == Of("a", "bc") {
		t.Error("moving a letter between parts keeps the key")
	}
}
