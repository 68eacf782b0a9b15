// Package ovsplugin is the sluice-ovs delegate as a plugin of its own.
package ovsplugin

import (
	"context"
	"io"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/invoke"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/verbs"
	"github.com/sluice-cni/sluice/pkg/internal/sys/sysmon"
)

// Unwrapped, nothing else would end a call that a stopped switch holds up.
// These let it answer before a runtime gives up on it.
var limits = map[string]time.Duration{cni.Status: 4 * time.Second, cni.Del: 45 * time.Second}

const defaultLimit = 90 * time.Second

// Main serves one CNI call, given a process's environment and streams, and
// returns its exit status.
func Main(env []string, stdin io.Reader, stdout, stderr io.Writer) int {
	sysmon.Throttle()
	reached := time.Now()
	req, err := cni.Read(env, stdin)
	if cni.Introduce(req, ovsconfig.Type, stdout, stderr) {
		return 0
	}
	if err != nil {
		return cni.Reply(req, stdout, nil, err)
	}
	limit, ok := limits[req.Command]
	if !ok {
		limit = defaultLimit
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	result, err := verbs.Delegate{Began: verbs.CallBegan(req, reached)}.Serve(ctx, req, invoke.Caller{Stderr: stderr})
	if err != nil && ctx.Err() != nil && req.Command != cni.Status {
		err = cni.Timeoutf("%s did not finish within %v: see that Open vSwitch answers (ovs-vsctl show), and try again: %w", req.Command, limit, err)
	}
	return cni.Reply(req, stdout, result, err)
}
