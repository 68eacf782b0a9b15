package console

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestFigures(t *testing.T) {
	for _, tc := range [][2]string{
		{Ms(0), "0.0 ms"}, {Ms(12.44), "12.4 ms"}, {Ms(99.96), "100 ms"}, {Ms(999.6), "1.00 s"}, {Ms(12345), "12.3 s"}, {Ms(125400), "2m5s"},
		{Count(1, "pod"), "1 pod"}, {Count(1_002_003, "pod"), "1,002,003 pods"},
		{Pod("shop", "web", "4f"), "shop/web"}, {Pod("", "web", "4f"), "web"}, {Pod("", "", "0123456789abcdef"), "0123456789ab"}, {Pod("", "", ""), "-"},
		{Text("é \"x\" \x1b[2J\r\n\u202e\u009b"), `é "x" \x1b[2J\r\n\u202e\u009b`}, {Lines("a\a\nb\n"), "a\\a\nb"},
	} {
		if tc[0] != tc[1] {
			t.Errorf("got %q, want %q", tc[0], tc[1])
		}
	}
}

func TestTable(t *testing.T) {
	var text strings.Builder
	New(&text).Table("lrl", []string{"POD", "N", "WHY"}, [][]string{{"café", "100", ""}, {"a\tb", "2", "100%"}})
	want := "POD     N  WHY\ncafé  100\na\\tb    2  100%\n"
	if diff := cmp.Diff(want, text.String()); diff != "" {
		t.Error(diff)
	}
}
