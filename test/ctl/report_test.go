package ctl_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

type report struct {
	Calls, BurstCount int
	Input             struct {
		Files   []string
		Damaged int
	}
	Failures []struct {
		Count int
		Error string
	}
}

func TestReportOfRealCalls(t *testing.T) {
	h := fixtureHost(t, "flannel")
	contains(t, h.ctl(1, "report").stderr, "no timing log", "sluicectl install")
	h.ctl(0, "install", "--set", "logFile=/var/log/elsewhere/t.log", "--set", "logMaxBytes=1024", "--set", "logMaxFiles=20")
	for i := range 9 {
		h.network().MustAdd("shop", fmt.Sprint("web-", i))
	}
	h.edit(flannelConfig, `"type": "portmap"`, `"type": "portmap", "on": {"ADD": {"exit": 1, "stdout": "{\"code\": 101, \"msg\": \"port taken\"}"}}`)
	p := h.Pod("blog", "odd")
	p.Runtime.Args[2][1] = "<script>\x1b[2J"
	if h.network().Add(rig.Context(t), p) == nil {
		t.Fatal("the ADD succeeded")
	}

	r := decode[report](t, h.ctl(0, "report", "--json", "--since", "1h").stdout)
	if r.Calls != 10 || len(r.Input.Files) < 3 || len(r.Failures) != 1 {
		t.Fatalf("got %+v, want 10 calls from rotated files, and one failure", r)
	}
	page := filepath.Join(t.TempDir(), "report.html")
	text := h.ctl(0, "report", "--html", page).stdout
	contains(t, text, "Is the network why pods are slow?", "flannel", "portmap", "rollback", "port taken", `blog/<script>\x1b[2J`)
	html, err := os.ReadFile(page)
	h.must(err)
	equal(t, "the bars", 10, strings.Count(string(html), `class="bar"`))
	contains(t, string(html), "blog/&lt;script&gt;")
}

// forgetPeakMemory is for before a command's is measured, which Linux takes to be at least that of the process that started it.
func (h *host) forgetPeakMemory() {
	debug.FreeOSMemory()
	h.must(os.WriteFile("/proc/self/clear_refs", []byte("5"), 0))
}

// The limit on time is left to BenchmarkReport, since it depends on the machine's load.
func TestReportOfAMillionRecords(t *testing.T) {
	const records, limitKB = 1_000_000, 200_000_000 / 1024
	h := newHost(t, node.Options{})
	log, feed := io.Pipe()
	defer func() { _ = log.Close() }()
	go func() {
		w := bufio.NewWriter(feed)
		for i := range records {
			at := time.Unix(1767225600+int64(i/4*10), int64(i%4)*1000).UTC().Format(time.RFC3339Nano)
			_, _ = fmt.Fprintf(w, `{"v":1,"time":%q,"command":"ADD","network":"pods","containerID":"%064x","podNamespace":"shop-production",`+
				`"podName":"checkout-frontend-7d9f8b6c54-%07d","lockMs":0.1,"queueMs":%d.5,"delegates":[{"type":"sluice-ovs","ms":8.9},`+
				`{"type":"portmap","ms":3.2},{"type":"bandwidth","ms":1}],"totalMs":%[4]d99,"outcome":"ok"}`+"\n", at, i, i, 1+i%9)
		}
		_ = feed.CloseWithError(w.Flush())
	}()
	cmd := h.command("report", "--json", "--html", filepath.Join(t.TempDir(), "report.html"), "-")
	cmd.Stdin = log
	h.forgetPeakMemory()
	r := decode[report](t, h.run(0, cmd).stdout)
	equal(t, "calls, bursts and damaged lines", []int{records, records / 4, 0}, []int{r.Calls, r.BurstCount, r.Input.Damaged})
	usage := cmd.ProcessState.SysUsage().(*syscall.Rusage)
	t.Logf("%d MiB, %v of CPU", usage.Maxrss>>10, cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())
	if usage.Maxrss > limitKB {
		t.Errorf("it took %d KiB, want at most %d", usage.Maxrss, limitKB)
	}
}

func TestInterruptEndsAReportThatWaitsForInput(t *testing.T) {
	h := newHost(t, node.Options{})
	cmd := h.command("report", "-")
	stdin, err := cmd.StdinPipe()
	h.must(err)
	h.must(h.Do(cmd.Start))
	// More than a pipe holds, so that the write ends only once the program reads.
	_, err = io.WriteString(stdin, strings.Repeat("\n", 1<<20))
	h.must(err)
	h.must(cmd.Process.Signal(syscall.SIGTERM))
	_ = cmd.Wait()
	equal(t, "the exit status", 1, cmd.ProcessState.ExitCode())
}
