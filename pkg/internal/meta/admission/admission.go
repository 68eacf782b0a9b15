// Package admission decides when a CNI call may run: one at a time in each
// sandbox, a few starting pods at a time, and a bounded number of calls on the
// node, in a fair order.
//
// The kernel is the queue. All that matters is held as locks on files in the run
// folder, so there is no daemon and a killed process leaves nothing to clean up.
// What the files contain is only a hint, and is checked before it is used.
package admission

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/process"
	"github.com/sluice-cni/sluice/pkg/internal/meta/pace"
	"github.com/sluice-cni/sluice/pkg/internal/meta/qos"
	"github.com/sluice-cni/sluice/pkg/internal/meta/sizing"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// The names carry the version of the files' layout. They are separate files because the
// kernel walks all of a file's locks on each operation.
const (
	sandboxFile = "sandboxes.v1"
	queueFile   = "queue.v1"
	paceFile    = "pace.v1"
	turnsFile   = "turns.v1"
	ticketFile  = "calls.v1"
)

// A Request asks to run an ADD, DEL or CHECK, or to start a container.
type Request struct {
	Call    *cni.Request
	NetNS   string // the namespace's identity, if it has one
	Class   qos.Class
	RunDir  string
	Limit   time.Duration // for the whole wait, apart from pacing
	Workers int           // a hard bound, or with a Sizer the pool's usual size
	Sizer   *sizing.Sizer // optional
	// InProcess is true of an ADD that will start no process. It takes no more to run than
	// to wait, so a pool that sizes itself grows for it.
	InProcess bool
	Pacing    *Part       // nil if the call takes no part in it
	Reached   func(State) // if set, it is told of each state that the call reaches
}

// Waits says where a call's time went before it could run.
type Waits struct {
	Lock  time.Duration // for another call in the same sandbox
	Queue time.Duration // for pacing and for a worker
	Pace  time.Duration // the part of Queue that was for pacing
}

// A Pass is the right to run. It is not safe for concurrent use.
type Pass struct {
	Waits   Waits
	Workers int // the pool's size when the call got a worker, or last looked for one

	req           Request
	start         time.Time
	keys          sandboxKeys
	attachmentKey lockfile.Key
	ticket        *ticket
	sandbox       lockfile.File
	attachment    lockfile.File // a File of its own, since it is kept when the others are released
	starting      *pace.Table   // nil unless the call takes part in pacing
	turn          lockfile.File // open if the ADD has asked for its pod's turn
	worker        *worker
}

type sandboxKeys struct{ container, netns lockfile.Key }

func (k sandboxKeys) overlaps(other sandboxKeys) bool {
	return k.container == other.container || (k.netns != 0 && k.netns == other.netns)
}

// Enter waits for pacing, for the sandbox's locks and then for a worker. The Pass is
// never nil, so that the waits can be recorded and Leave deferred in any case.
func Enter(ctx context.Context, r Request) (*Pass, error) {
	p := &Pass{
		req: r, start: time.Now(), keys: sandboxKeys{container: lockfile.Key(digest.Of("container", r.Call.ContainerID))},
		attachmentKey: lockfile.Key(digest.Of("attachment", r.Call.Network, r.Call.ContainerID, r.Call.IfName)),
	}
	if r.NetNS != "" {
		p.keys.netns = lockfile.Key(digest.Of("netns", r.NetNS))
	}
	p.ticket = takeTicket(r, p.keys)
	err := p.wait(ctx)
	if _, coded := errors.AsType[*cni.Error](err); err != nil && !coded {
		if r.Call.Command != cni.Del {
			return p, cni.Errorf(types.ErrIOFailure, "the run folder is unusable: %w; make it writable, or set runDir", err)
		}
		// No ADD can be running either, and a pod must be deletable from a full disk.
		err = nil
	}
	if err == nil {
		p.ticket.set(Running)
	}
	return p, err
}

func (p *Pass) wait(unlimited context.Context) error {
	ctx, cancel := context.WithTimeout(unlimited, p.req.Limit)
	defer cancel()
	if err := p.awaitLock(ctx, p.lockAttachment); err != nil {
		return err
	}
	if err := p.pace(unlimited); err != nil {
		return err
	}
	if p.Waits.Pace > 0 { // which must never be why a pod fails
		ctx, cancel = context.WithDeadline(unlimited, p.start.Add(p.req.Limit+p.Waits.Pace))
		defer cancel()
	}
	for {
		err := p.awaitLock(ctx, p.lockSandbox)
		if err == nil {
			err = p.awaitWorker(ctx)
		}
		if !errors.Is(err, errPreempted) {
			return err
		}
		p.sandbox.Release()
		time.Sleep(preemptAfter) // or we might take the lock straight back
		p.Waits.Queue += preemptAfter
	}
}

func (p *Pass) awaitLock(ctx context.Context, lock func(context.Context) error) error {
	start := time.Now()
	p.ticket.set(Locking)
	err := lock(ctx)
	p.Waits.Lock += time.Since(start)
	if errors.Is(err, context.DeadlineExceeded) {
		return cni.Timeoutf("another call for this sandbox was still running after %v: see sluicectl status, and try again", p.req.Limit)
	}
	return err
}

func (p *Pass) lockAttachment(ctx context.Context) (err error) {
	if p.req.Call.Command == cni.Check { // it must not withdraw the ADD
		return nil
	}
	if p.attachment, err = lockfile.Open(filepath.Join(p.req.RunDir, sandboxFile)); err != nil {
		return err
	}
	return p.lock(ctx, p.attachment, p.attachmentKey)
}

func (p *Pass) lockSandbox(ctx context.Context) (err error) {
	if p.sandbox, err = lockfile.Open(filepath.Join(p.req.RunDir, sandboxFile)); err != nil {
		return err
	}
	if err := p.lock(ctx, p.sandbox, p.keys.container, p.attachmentKey); err != nil || p.keys.netns == 0 {
		return err
	}
	return p.lock(ctx, p.sandbox, p.keys.netns, p.attachmentKey, p.keys.container)
}

// Track notes the running delegate's process group, for whoever next gets this
// sandbox or this worker to end if we are killed.
func (p *Pass) Track(g process.Group) {
	if p.worker != nil {
		p.worker.note(p.keys, g)
	}
}

// Succeeded reports that the call did. If it is an ADD, its pod goes on counting as starting after Leave.
func (p *Pass) Succeeded() {
	if p.starting != nil {
		p.starting.Added()
	}
	if p.turn.File != nil {
		p.req.Pacing.Table.Added(p.req.Pacing.Pod.UID)
	}
}

// Leave gives up the worker and the locks.
func (p *Pass) Leave() {
	p.ticket.release()
	if p.starting != nil {
		p.starting.Close()
	}
	if p.worker != nil {
		p.worker.release()
	}
	p.turn.Release()
	p.sandbox.Release()
	p.attachment.Release()
}
