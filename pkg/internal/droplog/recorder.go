package droplog

import (
	"cmp"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// repeatsEvery is how often a denial that goes on gets another line.
const repeatsEvery = 30 * time.Second

// A Recorder turns the node's tallies into records. It is not safe for concurrent use.
type Recorder struct {
	Node string
	// Explain fills in what the addresses and keys do not tell, and leaves what it does not know. It reports false for a denial that is not worth a record.
	Explain func(model.Denial, *Record) bool
	// Since is the end of the log that an earlier agent wrote. What was counted before then is in it.
	Since time.Time

	counting map[string]*count
	leftOut  count
	polled   time.Time
}

type count struct {
	record  Record // with the packets that are not yet in the log
	ignored bool
	total   uint64
	age     time.Duration
	written time.Time
}

// Take is given the tallies every second or so, and returns the records that are due.
func (r *Recorder) Take(now time.Time, tallies []model.Tally, leftOut uint64) (due []Record) {
	first, next := r.polled.IsZero(), make(map[string]*count, len(tallies))
	for _, t := range tallies {
		c, began := r.counting[t.ID], now.Add(-t.Age)
		if delete(r.counting, t.ID); c != nil && (t.Age < c.age || t.Packets < c.total) { // the node has begun to count it anew
			due, c = c.flush(due, now), nil
		}
		switch {
		case c == nil:
			if c = r.begin(t.Denial, began); first && began.Before(r.Since) {
				c.total, c.record.Time = t.Packets, time.Time{}
			}
		case c.record.Time.IsZero() && t.Packets > c.total: // other policies may decide by now
			r.Explain(t.Denial, &c.record)
		}
		due, next[t.ID], c.age = c.add(due, now, t.Packets), c, t.Age
	}
	for _, gone := range r.counting {
		due = gone.flush(due, now)
	}
	if first {
		r.leftOut = count{record: Record{V: Version, Node: r.Node, Reason: LeftOut}}
		if !r.Since.IsZero() { // the earlier agent has written these
			r.leftOut.total = leftOut
		}
	}
	r.counting, r.polled = next, now
	return r.leftOut.add(due, now, leftOut)
}

// Flush returns the records of all that is not yet in the log.
func (r *Recorder) Flush() (due []Record) {
	for _, c := range r.counting {
		due = c.flush(due, r.polled)
	}
	return r.leftOut.flush(due, r.polled)
}

func (r *Recorder) begin(d model.Denial, at time.Time) *count {
	record := Record{V: Version, Time: stamp(at), Node: r.Node, Reason: d.Reason, Audit: d.Audited, From: End{Address: d.From.Addr}, To: End{Address: d.To.Addr}, Port: d.Port}
	record.Protocol = cmp.Or(protocols[d.Protocol], strconv.Itoa(int(d.Protocol)))
	ignored := !r.Explain(d, &record)
	return &count{record: record, ignored: ignored}
}

var protocols = map[uint8]string{unix.IPPROTO_TCP: "TCP", unix.IPPROTO_UDP: "UDP", unix.IPPROTO_SCTP: "SCTP", unix.IPPROTO_ICMP: "ICMP", unix.IPPROTO_ICMPV6: "ICMP"}

func stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

// add takes in the node's count, which a restart of the switch sets back.
func (c *count) add(due []Record, now time.Time, total uint64) []Record {
	if total > c.total {
		c.record.Time, c.record.Last = cmp.Or(c.record.Time, stamp(now)), stamp(now)
		c.record.Packets += total - c.total
	}
	if c.total = total; now.Sub(c.written) < repeatsEvery {
		return due
	}
	return c.flush(due, now)
}

func (c *count) flush(due []Record, now time.Time) []Record {
	if c.record.Packets == 0 || c.ignored {
		return due
	}
	due, c.written = append(due, c.record), now
	c.record.Packets, c.record.Time = 0, time.Time{}
	return due
}
