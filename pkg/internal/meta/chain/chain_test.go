package chain

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/invoke"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
)

// Delegates that are processes are tested from outside, in test/wrapper.
func TestABuiltinThatFailsIsContainedAndUndone(t *testing.T) {
	stuck := make(chan struct{})
	defer close(stuck)
	for name, tc := range map[string]struct {
		add   func(context.Context, *cni.Request, invoke.Caller) error
		limit string
		code  uint
		word  string
	}{
		"an error": {func(context.Context, *cni.Request, invoke.Caller) error { return cni.Errorf(42, "no luck") }, "1h", 42, "no luck"},
		"a panic":  {func(context.Context, *cni.Request, invoke.Caller) error { panic("oh dear") }, "1h", 999, "oh dear"},
		"stuck":    {func(context.Context, *cni.Request, invoke.Caller) error { <-stuck; return nil }, "1s", 11, "delegateTimeout"},
		"its own plugin is not installed": {func(ctx context.Context, r *cni.Request, c invoke.Caller) error {
			_, err := c.Call(ctx, "absent-ipam", r.Env, r.Config)
			return err
		}, "1h", 999, "not installed"},
	} {
		t.Run(name, func(t *testing.T) {
			env := cni.Env{"CNI_COMMAND=ADD", "CNI_CONTAINERID=pod", "CNI_IFNAME=eth0", "CNI_NETNS=/pod", "CNI_PATH=" + t.TempDir()}
			req, err := cni.Read(env, strings.NewReader(`{"cniVersion":"1.1.0","name":"pods","delegateTimeout":"`+tc.limit+`","delegates":[{"type":"inner"}]}`))
			if err != nil {
				t.Fatal(err)
			}
			config, err := metaconfig.FromObject(req.Config)
			if err != nil {
				t.Fatal(err)
			}
			var mu sync.Mutex
			var verbs []string
			c := Chain{Request: req, Config: config, Builtins: map[string]Builtin{"inner": {Serve: func(ctx context.Context, r *cni.Request, c invoke.Caller) ([]byte, error) {
				mu.Lock()
				verbs = append(verbs, r.Command)
				mu.Unlock()
				if r.Command == cni.Del {
					return nil, nil
				}
				return nil, tc.add(ctx, r, c)
			}}}}
			if _, err = c.Run(t.Context()); err == nil {
				t.Fatal("the ADD succeeded")
			}
			if e := cni.AsError(err); e.Code != tc.code || !strings.Contains(e.Error(), tc.word) || !strings.Contains(e.Error(), `"inner"`) {
				t.Errorf("got error %d, %v; want %d, with %q and the delegate's name", e.Code, e, tc.code, tc.word)
			}
			mu.Lock()
			defer mu.Unlock()
			if diff := cmp.Diff([]string{cni.Add, cni.Del}, verbs); diff != "" {
				t.Errorf("verbs (-want +got):\n%s", diff)
			}
		})
	}
}
