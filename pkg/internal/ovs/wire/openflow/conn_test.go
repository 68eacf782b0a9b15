package openflow

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
)

// A script is a switch that says its piece whatever it hears.
type script struct {
	io.Reader
	heard bytes.Buffer
}

func (s *script) Write(data []byte) (int, error) { return s.heard.Write(data) }
func (s *script) Close() error                   { return nil }

var (
	hello   = []byte{6, 0, 0, 8, 0, 0, 0, 1}
	echo    = []byte{5, 2, 0, 12, 1, 2, 3, 4, 'p', 'i', 'n', 'g'}
	barrier = []byte{5, 21, 0, 8, 0, 0, 0, 0}
	refusal = []byte{5, 1, 0, 12, 0, 0, 0, 0, 0, 4, 0, 9}
)

// listing returns a reply with one flow of priority 300 in table 7, which claims to have that size.
func listing(cookie, size byte) []byte {
	flow := make([]byte, 56)
	flow[1], flow[2], flow[12], flow[13], flow[31] = size, 7, 1, 44, cookie
	flow[49], flow[51] = 1, 4 // an empty match
	return message(typeMultipartReply, make([]byte, 8), flow)
}

var conversation = slices.Concat(hello, listing(1, 56), echo, listing(2, 56), barrier)

func TestReplyMayBeSplitAnywhere(t *testing.T) {
	want := []Flow{{Cookie: 1, Table: 7, Priority: 300}, {Cookie: 2, Table: 7, Priority: 300}}
	for cut := range conversation {
		stream := &script{Reader: io.MultiReader(bytes.NewReader(conversation[:cut]), bytes.NewReader(conversation[cut:]))}
		if got, err := newConn(stream).Exchange(); err != nil || !cmp.Equal(got, want, cmp.AllowUnexported(Flow{})) {
			t.Fatalf("split at %d: %v, %v; want %v", cut, got, err, want)
		}
	}
}

func TestReplyCutShortIsAnError(t *testing.T) {
	for cut := range conversation {
		if got, err := newConn(&script{Reader: bytes.NewReader(conversation[:cut])}).Exchange(); err == nil || got != nil {
			t.Fatalf("cut at %d: %v, %v; want only an error", cut, got, err)
		}
	}
}

func TestEchoIsAnswered(t *testing.T) {
	answer := []byte{5, 3, 0, 12, 1, 2, 3, 4, 'p', 'i', 'n', 'g'}
	stream := &script{Reader: bytes.NewReader(slices.Concat(echo, barrier, echo))}
	conn := newConn(stream)
	if _, err := conn.Exchange(); err != nil {
		t.Fatal(err)
	}
	conn.Idle()
	if diff := cmp.Diff(slices.Concat([]byte{5, 20, 0, 8, 0, 0, 0, 0}, answer, answer), stream.heard.Bytes()); diff != "" {
		t.Errorf("sent (-want +got):\n%s", diff)
	}
}

func TestMalformedReplies(t *testing.T) {
	for name, said := range map[string][]byte{
		"shorter than its header":      {5, 21, 0, 7, 0, 0, 0, 0},
		"an error with no code":        message(typeError, []byte{0, 4}),
		"a listing with no header":     message(typeMultipartReply, []byte{0, 1}),
		"a flow of no size":            listing(1, 0),
		"a flow longer than its reply": listing(1, 57),
		"bytes after the last flow":    listing(1, 55),
	} {
		if _, err := newConn(&script{Reader: bytes.NewReader(slices.Concat(said, barrier))}).Exchange(); !errors.Is(err, errMalformed) {
			t.Errorf("%s: %v; want %v", name, err, errMalformed)
		}
	}
}

// FuzzReply checks that no input stops the client, and that how it is split
// makes no difference.
func FuzzReply(f *testing.F) {
	for _, seed := range [][]byte{conversation, refusal, listing(1, 0), listing(1, 48), echo} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, said []byte) {
		outcome := func(r io.Reader) string {
			stream := &script{Reader: r}
			conn := newConn(stream)
			entries, err := conn.Exchange()
			conn.Idle()
			if stream.heard.Len() > headerSize+len(said) {
				t.Errorf("%d bytes drew %d in answer", len(said), stream.heard.Len())
			}
			return fmt.Sprintf("%v %v %x", entries, err, stream.heard.Bytes())
		}
		if diff := cmp.Diff(outcome(bytes.NewReader(said)), outcome(iotest.OneByteReader(bytes.NewReader(said)))); diff != "" {
			t.Errorf("-at once +a byte at a time:\n%s", diff)
		}
	})
}
