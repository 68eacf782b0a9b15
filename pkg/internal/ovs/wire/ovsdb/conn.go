// Package ovsdb is a client for the part of RFC 7047 that a short-lived
// process needs: transactions, with no cache and no schema. The daemons' control
// sockets speak the same JSON-RPC.
package ovsdb

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// A Conn is a JSON-RPC connection. It is not safe for concurrent use.
type Conn struct {
	stream  io.ReadWriteCloser
	decoder *json.Decoder
	lastID  int
	early   map[string]message // replies that overtook the one being waited for
}

type message struct {
	ID     Value  `json:"id"`
	Method string `json:"method"`
	Params Value  `json:"params"`
	Result Value  `json:"result"`
	Error  Value  `json:"error"`
}

// NewConn speaks JSON-RPC on a stream that is already open.
func NewConn(stream io.ReadWriteCloser) *Conn {
	return &Conn{stream: stream, decoder: json.NewDecoder(stream), early: map[string]message{}}
}

// Close ends the connection. A nil Conn is a no-op.
func (c *Conn) Close() {
	if c != nil {
		_ = c.stream.Close()
	}
}

// Call runs a command of a control socket, whose output does not matter.
func (c *Conn) Call(method string, args ...string) error {
	_, err := c.Output(method, args...)
	return err
}

// Output runs a command of a control socket, and returns what it printed.
func (c *Conn) Output(method string, args ...string) (text string, err error) {
	params := make([]Value, len(args))
	for i, arg := range args {
		params[i] = String(arg)
	}
	result, err := c.send(method, params...).result()
	_ = json.Unmarshal(result, &text) // some have no text
	return text, err
}

// Begin sends a transaction on the Open_vSwitch database and does not wait for
// it. The server starts transactions in the order that they were sent.
func (c *Conn) Begin(ops ...Op) Pending {
	params := []Value{String("Open_vSwitch")}
	for _, op := range ops {
		params = append(params, Value(op))
	}
	return c.send("transact", params...)
}

// Transact is [Conn.Begin] and [Pending.Wait].
func (c *Conn) Transact(ops ...Op) (Results, error) { return c.Begin(ops...).Wait() }

func (c *Conn) send(method string, params ...Value) Pending {
	c.lastID++
	p := Pending{conn: c, id: strconv.Itoa(c.lastID)}
	_, p.err = c.stream.Write(object("id", Value(p.id), "method", String(method)).with("params", list(params...)))
	return p
}

// A Pending is a request whose reply has not been read.
type Pending struct {
	conn *Conn
	id   string
	err  error
}

// A Result is what one operation returned.
type Result struct {
	Rows    []Row  `json:"rows"`
	Error   string `json:"error"`
	Details string `json:"details"`
}

// Wait returns the results of the operations, or an [*Error] if the
// server refused the transaction.
func (p Pending) Wait() (Results, error) {
	raw, err := p.result()
	if err != nil {
		return nil, err
	}
	var results Results
	if err := json.Unmarshal(raw, &results); err != nil {
		return nil, fmt.Errorf("reading OVSDB's reply: %w", err)
	}
	for _, r := range results {
		if r.Error != "" {
			return nil, &Error{Kind: r.Error, Details: r.Details}
		}
	}
	return results, nil
}

// Results are a transaction's, one for each operation.
type Results []Result

// Rows returns what an operation selected.
func (r Results) Rows(op int) []Row {
	if op >= len(r) {
		return nil
	}
	return r[op].Rows
}

// Row returns the first row that an operation selected, or nil.
func (r Results) Row(op int) Row {
	if rows := r.Rows(op); len(rows) > 0 {
		return rows[0]
	}
	return nil
}

func (p Pending) result() (Value, error) {
	for c := p.conn; p.err == nil; {
		if m, ok := c.early[p.id]; ok {
			delete(c.early, p.id)
			if len(m.Error) > 0 && string(m.Error) != "null" {
				return nil, &Error{Kind: string(m.Error)}
			}
			return m.Result, nil
		}
		var m message
		switch p.err = c.decoder.Decode(&m); {
		case p.err != nil:
		case m.Method == "echo":
			_, p.err = c.stream.Write(object("id", orNull(m.ID), "result", orNull(m.Params)).with("error", Value("null")))
		case m.Method == "":
			c.early[string(m.ID)] = m
		}
	}
	return nil, fmt.Errorf("talking to Open vSwitch: %w", p.err)
}

func orNull(v Value) Value { return Value(cmp.Or(string(v), "null")) }

// An Error is the server's refusal of a request.
type Error struct{ Kind, Details string }

func (e *Error) Error() string { return "Open vSwitch said: " + e.Kind + " " + e.Details }

// IsRefused reports whether err is the server's refusal, not a broken connection.
func IsRefused(err error) bool {
	_, ok := errors.AsType[*Error](err)
	return ok
}

// IsTimeout reports whether a wait operation's condition did not come true.
func IsTimeout(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Kind == "timed out"
}
