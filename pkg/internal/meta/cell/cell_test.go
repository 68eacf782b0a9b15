package cell

import (
	"slices"
	"testing"
)

func TestOnlyAWholeCellIsRead(t *testing.T) {
	old, next := Encode("/kubepods/pod1", 1, -2), Encode("/kubepods/pod2", 3, 4)
	var a, b int64
	if text, ok := Decode(append(old, "what was there before"...), &a, &b); !ok || text != "/kubepods/pod1" || a != 1 || b != -2 || len(old) != Size(2, len(text)) {
		t.Fatalf("a whole cell of %d bytes reads as %q, %d, %d, %v", len(old), text, a, b, ok)
	}
	for cut := 1; cut < len(old); cut++ {
		for _, damaged := range [][]byte{slices.Concat(next[:cut], old[cut:]), next[:cut], make([]byte, cut)} {
			if _, ok := Decode(damaged, &a, &b); ok || a != 1 {
				t.Errorf("the cell %q is believed", damaged)
			}
		}
	}
	if _, ok := Decode(Encode("", 1), &a, &b); ok {
		t.Error("a cell with too few numbers is believed")
	}
}
