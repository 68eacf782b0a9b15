package ovsdb

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
)

// A script is a server that says its piece whatever it hears.
type script struct {
	io.Reader
	heard bytes.Buffer
}

func (s *script) Write(data []byte) (int, error) { return s.heard.Write(data) }
func (s *script) Close() error                   { return nil }

const (
	reply  = `{"id":1,"error":null,"result":[{"rows":[{"name":"caf\u00e9 }{ é"}]}]}`
	echo   = `{"id":"echo","method":"echo","params":["ping",1]}`
	update = `{"id":null,"method":"update","params":[null,{}]}`
)

func TestReplyMayBeSplitAnywhere(t *testing.T) {
	const said = echo + "\n" + update + reply
	for cut := range len(said) {
		server := &script{Reader: io.MultiReader(strings.NewReader(said[:cut]), iotest.DataErrReader(strings.NewReader(said[cut:])))}
		if r, err := NewConn(server).Transact(); err != nil || r.Row(0).String("name") != "café }{ é" {
			t.Fatalf("split at %d: %s, %v", cut, r, err)
		}
	}
}

func TestReplyCutShortIsNoRefusal(t *testing.T) {
	for cut := range len(reply) {
		if _, err := NewConn(&script{Reader: strings.NewReader(reply[:cut])}).Transact(); err == nil || IsRefused(err) {
			t.Fatalf("cut at %d: %v; want a broken connection", cut, err)
		}
	}
}

func TestEchoIsAnswered(t *testing.T) {
	server := &script{Reader: strings.NewReader(echo + `{"method":"echo"}` + reply)}
	if err := NewConn(server).Call("version"); err != nil {
		t.Fatal(err)
	}
	const want = `{"id":1,"method":"version","params":[]}` +
		`{"id":"echo","result":["ping",1],"error":null}` + `{"id":null,"result":null,"error":null}`
	if diff := cmp.Diff(want, server.heard.String()); diff != "" {
		t.Errorf("sent (-want +got):\n%s", diff)
	}
}

func TestErrorsAreToldApart(t *testing.T) {
	for _, c := range []struct {
		said, words      string
		refused, timeout bool
	}{
		{`{"id":1,"result":[{},{"error":"timed out"},null]}`, "timed out", true, true},
		{`{"id":1,"result":[{},{"error":"constraint violation","details":"two ports"}]}`, "two ports", true, false},
		{`{"id":1,"result":null,"error":{"error":"unknown database"}}`, "unknown database", true, false},
		{`{"id":1,"result":"text"}`, "reading OVSDB's reply", false, false},
		{`{"id":2,"result":[]}`, "EOF", false, false},
		{`HTTP/1.1 400`, "talking to Open vSwitch", false, false},
	} {
		_, err := NewConn(&script{Reader: strings.NewReader(c.said)}).Transact()
		if err == nil || !strings.Contains(err.Error(), c.words) || IsRefused(err) != c.refused || IsTimeout(err) != c.timeout {
			t.Errorf("for %s: %v; want %q, refused %v, timeout %v", c.said, err, c.words, c.refused, c.timeout)
		}
	}
}

// FuzzReply checks that no input stops the client, that how it is split makes
// no difference, and that the client answers in nothing but JSON.
func FuzzReply(f *testing.F) {
	for _, seed := range []string{
		reply, echo + update + reply, `{"id":2,"result":[]}` + reply, `{"id":1,"error":"no"}`, `{"id":1,"result":[null,{"error":"timed out"}]}`,
		`{"id":1,"result":[{"rows":[{"a":["map",[["k","v"]]],"b":["set",["x","y"]],"c":["uuid","0"],"d":-1},null]}]}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, said []byte) {
		outcome := func(r io.Reader) string {
			server := &script{Reader: r}
			results, err := NewConn(server).Transact()
			for sent := json.NewDecoder(bytes.NewReader(server.heard.Bytes())); ; {
				if err := sent.Decode(new(Value)); errors.Is(err, io.EOF) {
					break
				} else if err != nil {
					t.Fatalf("the client sent %q: %v", &server.heard, err)
				}
			}
			text := fmt.Sprintln(server.heard.String(), err == nil, IsRefused(err))
			for op := range len(results) + 1 {
				for _, row := range append(results.Rows(op), results.Row(op)) {
					for _, column := range []string{"name", "a", "b", "c", "d"} {
						text += fmt.Sprintln(row.String(column), row.Int(column), row.UUID(column), row.Strings(column), row.Map(column))
					}
				}
			}
			return text
		}
		if diff := cmp.Diff(outcome(bytes.NewReader(said)), outcome(iotest.OneByteReader(bytes.NewReader(said)))); diff != "" {
			t.Errorf("-at once +a byte at a time:\n%s", diff)
		}
	})
}
