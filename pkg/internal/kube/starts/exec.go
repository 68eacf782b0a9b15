package starts

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"
)

// maxAnswer is several times what a full timing log of the default size packs into, in bytes.
const maxAnswer = 64 << 20

// An answer is what an agent printed. It is taken whole and at once, since the
// API server's side of an exec may drop the end for a reader that lags.
type answer struct {
	text         bytes.Buffer
	asked, began time.Time // by the API server's clock
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// exec runs sluicectl in an agent's pod, and gives up once that has been silent for too long.
func (g *gathering) exec(ctx context.Context, agent string, args ...string) (*answer, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	patience := g.session.Patience()
	silence := time.AfterFunc(patience, func() {
		cancel(fmt.Errorf("it was silent for %v; see whether the node is up, or raise --request-timeout", patience))
	})
	defer silence.Stop()

	a := &answer{asked: g.session.Now()}
	var mu sync.Mutex // a write may come after a cancelled exec has returned
	err := g.session.Ctl(ctx, agent, writerFunc(func(p []byte) (int, error) {
		mu.Lock()
		defer mu.Unlock()
		if silence.Reset(patience); a.text.Len()+len(p) > maxAnswer {
			cancel(fmt.Errorf("its records take over %d MiB; narrow --since", maxAnswer>>20))
			return 0, context.Cause(ctx)
		}
		a.began = cmp.Or(a.began, g.session.Now())
		return a.text.Write(p)
	}), args...)
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return nil, err
	}
	return a, nil
}

// skew returns how far a node's clock is ahead, given the time that its answer began
// with. It is zero unless the difference is more than the way there and back explains.
func (a *answer) skew(onNode time.Time) time.Duration {
	if onNode.Sub(a.began) < leastSkew && a.asked.Sub(onNode) < leastSkew {
		return 0
	}
	return onNode.Sub(a.began).Round(100 * time.Millisecond)
}
