package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"runtime"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
)

// A launcher runs plugins for libcni, with no limit on how many at once.
//
// A fork ties up one of the Go scheduler's processors. With libcni's own
// launcher a burst's forks tie up all of them, and a plugin that has finished is
// not seen to for seconds. This one forks on as many, and keeps others free.
type launcher struct {
	invoke.DefaultExec
	forking chan struct{}
	cgroup  *memoryCgroup // optional
}

func newLauncher(cgroup *memoryCgroup) *launcher {
	runtime.GOMAXPROCS(runtime.NumCPU() + 2)
	return &launcher{forking: make(chan struct{}, runtime.NumCPU()), cgroup: cgroup}
}

func (l *launcher) ExecPlugin(ctx context.Context, path string, stdin []byte, env []string) ([]byte, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, bytes.NewReader(stdin), &stdout, &stderr
	cmd.WaitDelay = 15 * time.Second // for a killed plugin's children, which keep its pipes
	if l.cgroup != nil {
		if err := l.cgroup.adopt(cmd); err != nil {
			return nil, err
		}
	}
	l.forking <- struct{}{}
	err := cmd.Start()
	<-l.forking
	if err == nil {
		err = cmd.Wait()
	}
	if err == nil {
		return stdout.Bytes(), nil
	}
	if said := new(types.Error); json.Unmarshal(stdout.Bytes(), said) == nil {
		return nil, said
	}
	return nil, fmt.Errorf("%w: %.500s", err, bytes.TrimSpace(append(stdout.Bytes(), stderr.Bytes()...)))
}
