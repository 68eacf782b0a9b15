package wrapper

import (
	"bytes"
	"io"
	"sync"
)

// heldOutput keeps what is meant for standard error until the call is answered.
// If the runtime kills us, it makes an error of what we have printed there, and
// one delegate's chatter about something "not found" would pass for a finished
// DEL. It is safe for concurrent use.
type heldOutput struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (h *heldOutput) Write(p []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.text.Write(p)
}

func (h *heldOutput) flush(w io.Writer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, _ = h.text.WriteTo(w)
}
