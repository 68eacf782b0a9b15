package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/timing"
)

const line = `{"v":1,"time":"2026-01-02T15:04:05.123456Z","command":"ADD","network":"pods","containerID":"4f1c","ifName":"eth0",` +
	`"podNamespace":"shop","podName":"web-0","podUID":"9be2","class":"burstable","lockMs":0.1,"queueMs":12.4,` +
	`"delegates":[{"type":"sluice-ovs","ms":8.9},{"type":"portmap","ms":3.2}],"totalMs":24.8,"outcome":"ok"}`

func read(t testing.TB, log string) (in Input, records []timing.Record) {
	t.Helper()
	if err := in.Read("log", strings.NewReader(log), func(r timing.Record) { records = append(records, r) }); err != nil {
		t.Fatal(err)
	}
	return in, records
}

func TestDamagedLinesAreCounted(t *testing.T) {
	with := func(from, to string) string { return strings.Replace(line, from, to, 1) }
	damaged := []string{
		line[:90], line + line, "\x00\x00\x00", "null", "{}", strings.Repeat("x", 2*maxLine) + line, strings.Repeat("[", maxLine/2),
		with(`"v":1,`, ""), with("2026-01-02T", "yesterday "), with("ADD", "PUT"), with(`"ok"`, `"fine"`),
		with("24.8", "-1"), with("8.9", "1e300"), with("12.4", `"12.4"`),
	}
	in, records := read(t, strings.Join([]string{line, "", strings.Join(damaged, "\n"), with(`"v":1`, `"v":2`), with("{", `{"later":[1],`)}, "\n"))
	check(t, Input{Files: []string{"log"}, Records: 2, Damaged: len(damaged), FirstDamaged: "log:3", Newer: 1}, in)
	var want timing.Record
	if err := json.Unmarshal([]byte(line), &want); err != nil {
		t.Fatal(err)
	}
	check(t, []timing.Record{want, want}, records)
}

func TestLogsSavedOnWindows(t *testing.T) {
	_, want := read(t, line+"\n"+line)
	crlf := line + "\r\n" + line + "\r\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	if err != nil {
		t.Fatal(err)
	}
	for _, log := range []string{crlf, "\ufeff" + crlf, utf16} {
		_, got := read(t, log)
		check(t, want, got)
	}
}

func TestFilter(t *testing.T) {
	r := added("web-0", 0, 0, 0, 1)
	for _, tc := range []struct {
		filter Filter
		want   bool
	}{
		{Filter{}, true},
		{Filter{Since: epoch, Until: epoch.Add(time.Microsecond)}, true},
		{Filter{Since: epoch.Add(time.Microsecond)}, false},
		{Filter{Until: epoch}, false},
		{Filter{Namespaces: []string{"blog", "sh*"}, Pods: []string{"web-?"}}, true},
		{Filter{Namespaces: []string{"blog"}, Pods: []string{"web-0"}}, false},
		{Filter{Pods: []string{"shop/web-0"}}, true},
		{Filter{Pods: []string{"web"}}, false},
	} {
		if got := tc.filter.Match(&r); got != tc.want {
			t.Errorf("%+v: got %v", tc.filter, got)
		}
	}
}

// Any log gives a report that can be printed, as JSON and as harmless text.
func FuzzRead(f *testing.F) {
	f.Add(line)
	f.Add(strings.NewReplacer(`"ok"`, `"error","error":"\u001b[2J"`, "web-0", `\u001b`, "portmap", `\u001b`, "24.8", "0").Replace(line))
	f.Fuzz(func(t *testing.T, log string) {
		_, records := read(t, log)
		r := sum(records...)
		var text strings.Builder
		r.Write(console.New(&text), 10)
		if _, err := json.Marshal(r); err != nil || strings.Contains(text.String(), "\x1b") {
			t.Errorf("%v, in:\n%q", err, text.String())
		}
	})
}

// BenchmarkReport reads and sums up a million records.
func BenchmarkReport(b *testing.B) {
	var part bytes.Buffer
	for i := range 10_000 {
		fmt.Fprintln(&part, strings.NewReplacer(
			"4f1c", fmt.Sprintf("%064x", i), "9be2", fmt.Sprintf("%036x", i), "web-0", fmt.Sprint("checkout-7d9f8b6c54-", i),
			"123456", fmt.Sprintf("%06d", i), "12.4", fmt.Sprint(i*7919%10007), "24.8", fmt.Sprint(13+i*7919%10007),
		).Replace(line))
	}
	for b.Loop() {
		var parts []io.Reader
		for range 100 {
			parts = append(parts, bytes.NewReader(part.Bytes()))
		}
		a := New()
		if err := new(Input).Read("log", io.MultiReader(parts...), a.Add); err != nil || a.Report().Calls != 1_000_000 {
			b.Fatal("records are missing", err)
		}
	}
}
