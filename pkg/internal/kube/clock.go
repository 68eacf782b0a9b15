package kube

import (
	"net/http"
	"sync/atomic"
	"time"
)

// A serverClock learns the API server's time from the Date of its answers. It is safe for concurrent use.
type serverClock struct{ ahead atomic.Int64 }

func (c *serverClock) now() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())) }

func (c *serverClock) observe(next http.RoundTripper) http.RoundTripper {
	return &dateReader{c, next}
}

type dateReader struct {
	clock *serverClock
	next  http.RoundTripper
}

// RoundTrip moves the clock only as far as it must to agree with the answer. That was
// dated in whole seconds, at some time while the request was under way.
func (r *dateReader) RoundTrip(req *http.Request) (*http.Response, error) {
	sent := time.Now()
	resp, err := r.next.RoundTrip(req)
	if err != nil {
		return resp, err
	}
	if date, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
		least, most := time.Until(date), date.Add(time.Second).Sub(sent)
		r.clock.ahead.Store(int64(min(max(time.Duration(r.clock.ahead.Load()), least), most)))
	}
	return resp, nil
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (r *dateReader) WrappedRoundTripper() http.RoundTripper { return r.next }
