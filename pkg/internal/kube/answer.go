package kube

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/client-go/util/exec"
)

// NodesAtOnce is how many agents a command asks side by side: enough that a few silent ones hold up no others.
const NodesAtOnce = 32

// maxAnswer is several times what a full timing log of the default size packs into, in bytes.
const maxAnswer = 64 << 20

// An Answer is what an agent printed. It is taken whole and at once, since the
// API server's side of an exec may drop the end for a reader that lags.
type Answer struct {
	Text         bytes.Buffer
	Asked, Began time.Time // by the API server's clock
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// Fetch runs sluicectl in an agent's pod, and gives up once that has been silent for too long.
// If sluicectl itself fails, its answer comes with the error.
func (s *Session) Fetch(ctx context.Context, agent string, args ...string) (*Answer, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	patience := s.Patience()
	silence := time.AfterFunc(patience, func() {
		cancel(fmt.Errorf("it was silent for %v; see whether the node is up, or raise --request-timeout", patience))
	})
	defer silence.Stop()

	a := &Answer{Asked: s.Now()}
	var mu sync.Mutex // a write may come after a cancelled exec has returned
	err := s.Ctl(ctx, agent, writerFunc(func(p []byte) (int, error) {
		mu.Lock()
		defer mu.Unlock()
		if silence.Reset(patience); a.Text.Len()+len(p) > maxAnswer {
			cancel(fmt.Errorf("its records take over %d MiB; narrow --since", maxAnswer>>20))
			return 0, context.Cause(ctx)
		}
		a.Began = cmp.Or(a.Began, s.Now())
		return a.Text.Write(p)
	}), args...)
	err = cmp.Or(context.Cause(ctx), err)
	if _, exited := errors.AsType[exec.CodeExitError](err); err != nil && !exited {
		return nil, err
	}
	return a, err
}
