package agent

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/droplog"
	"github.com/sluice-cni/sluice/pkg/internal/kube/policies"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/trace"
)

const (
	readDropsEvery = time.Second
	// dropsShare keeps the reading to that part of the time, however many there are.
	dropsShare = 20
)

// logDrops writes what the network denies to the node's log, until ctx ends.
func (a *agent) logDrops(ctx context.Context, n *site.Network, history *policies.History) {
	if !n.Config.LogDrops {
		return
	}
	var local []model.Pod
	recorder := droplog.Recorder{Node: a.nodeName, Explain: func(d model.Denial, r *droplog.Record) bool {
		if local == nil {
			local, _ = n.NewStore().Pods() // the addresses are of use without them
		}
		sent := nameLocal(local, &d.From, &r.From)
		nameLocal(local, &d.To, &r.To)
		history.Explain(d, r)
		return sent || d.From.Port < model.FirstPort // or the pod was being deleted, and had lost its flows
	}}
	recorder.Since = droplog.LastWritten(droplog.Node.Path)
	defer func() { a.writeDrops(recorder.Flush()) }()
	for rest := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(rest):
		}
		start := time.Now()
		asking, cancel := context.WithTimeout(ctx, time.Minute)
		if tallies, leftOut, err := trace.Denials(asking, n); err == nil { // the network's own loop says why the switch does not answer
			local = nil
			a.writeDrops(recorder.Take(time.Now(), tallies, leftOut))
		}
		cancel()
		rest = min(max(readDropsEvery, dropsShare*time.Since(start)), 10*readDropsEvery)
	}
}

// nameLocal fills in what the node's own records tell of an end, and reports whether it is one of its pods.
func nameLocal(pods []model.Pod, party *model.Party, end *droplog.End) bool {
	i := slices.IndexFunc(pods, func(p model.Pod) bool {
		if party.Port != 0 {
			return p.Port() == party.Port
		}
		return p.Link.PodKey == party.Key.Pod && slices.Contains(p.Addrs(), party.Addr)
	})
	if i >= 0 {
		party.Key, end.Namespace = pods[i].Key(), pods[i].Namespace
	} else if party.Port != 0 {
		party.Key.Pod = model.NoPod // whoever has the address did not send it
	}
	return i >= 0
}

func (a *agent) writeDrops(records []droplog.Record) {
	if len(records) == 0 {
		return
	}
	var err error
	for some := range slices.Chunk(records, 100) { // so that no file grows far past its size
		var lines []byte
		for _, r := range some {
			if lines = append(lines, r.Line()...); a.metrics != nil {
				a.metrics.Denied(r.Subject().Namespace, r.Reason, r.Audit, r.Packets)
			}
		}
		err = cmp.Or(err, droplog.Node.Append(lines))
	}
	if err != nil && !a.dropsFailing {
		a.log.Warn("denied connections are not being logged", "err", err)
	}
	a.dropsFailing = err != nil
}
