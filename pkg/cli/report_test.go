package cli

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
)

func logLine(at, namespace, pod string) string {
	return fmt.Sprintf(`{"v":1,"time":%q,"command":"ADD","podNamespace":%q,"podName":%q,"queueMs":1,"totalMs":2,"outcome":"ok"}`+"\n", at, namespace, pod)
}

func TestReportSourcesAndFilters(t *testing.T) {
	t.Chdir(t.TempDir())
	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	_, err := zip.Write([]byte(logLine("2020-01-01T09:00:00Z", "shop", "old")))
	if err := errors.Join(err, zip.Close(),
		os.Mkdir("bench", 0o755),
		os.WriteFile("bench/sluice.jsonl", []byte(logLine("2020-01-02T10:00:00Z", "shop", "web-0")), 0o644),
		os.WriteFile("bench/installed.jsonl", []byte(logLine("2020-01-02T10:01:00Z", "shop", "web-0")), 0o644),
		os.WriteFile("old.gz", zipped.Bytes(), 0o644),
		os.WriteFile("timing.jsonl.2", []byte(logLine("2020-01-02T10:00:00Z", "shop", "web-0")), 0o644),
		os.WriteFile("timing.jsonl.1", []byte("{\"v\":1,\"ti\n"+logLine("2020-01-02T11:00:00Z", "blog", "web-0")), 0o644),
		os.WriteFile("timing.jsonl", []byte(logLine(time.Now().Format(time.RFC3339), "shop", "db")), 0o644),
	); err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]int{
		"bench": 2, "timing.jsonl": 3, ".": 3, "timing.jsonl timing.jsonl.1 ./timing.jsonl.2": 3, "timing.jsonl.2": 1, "-": 1, "- . old.gz": 5,
		". --since 1h": 1, ". --until 2d": 2, ". --since 2020-01-02T10:30": 2, ". --since 2020-01-02 --until 2020-01-02T12:00:00+01:00": 1,
		". -n shop": 2, ". -n shop,blog": 3, ". --pod web-*": 2, ". --pod blog/web-0": 1, ". --pod none": 0,
	} {
		status, stdout, stderr := sluicectl(logLine("2020-01-02T12:00:00Z", "a", "b"), strings.Fields("report --json "+line)...)
		var r report.Report
		if err := json.Unmarshal([]byte(stdout), &r); err != nil || status != exitOK || r.Calls != want {
			t.Errorf("%s: got %d calls, status %d, %v, %q; want %d calls", line, r.Calls, status, err, stderr, want)
		}
	}

	_, text, _ := sluicectl("", "report", ".")
	if !strings.HasPrefix(text, report.Question+" No: ") || !strings.Contains(text, "Skipped 1 damaged line, the first at timing.jsonl.1:1.") {
		t.Errorf("got:\n%s", text)
	}
	if _, page, _ := sluicectl("", "report", ".", "--html", "-"); !strings.HasPrefix(page, "<!doctype html>") || !strings.HasSuffix(page, "</html>\n") {
		t.Errorf("--html - printed:\n%s", page)
	}
	for line, want := range map[string]struct {
		status int
		words  string
	}{
		". --html - --json":      {exitUsage, "both go to standard output"},
		"--context staging":      {exitUsage, "--context needs --cluster"},
		"--cluster staging":      {exitUsage, "choose a cluster with --context"},
		"missing.jsonl":          {exitFailed, "no timing log at missing.jsonl"},
		"-":                      {exitFailed, "no line is a timing record"},
		". --html timing.jsonl":  {exitUsage, "would overwrite the log"},
		"--html timing.jsonl":    {exitUsage, "would overwrite the log"},
		". --html no/where.html": {exitFailed, "writing the page"},
	} {
		if status, _, stderr := sluicectl("some other text\n", strings.Fields("report "+line)...); status != want.status || !strings.Contains(stderr, want.words) {
			t.Errorf("%s: got status %d and %q, want %+v", line, status, stderr, want)
		}
	}
}
