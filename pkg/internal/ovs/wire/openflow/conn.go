// Package openflow changes and lists the flows of an Open vSwitch bridge, in
// OpenFlow 1.4 with the few extensions that Sluice's pipeline needs.
package openflow

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/socket"
)

// A Conn is a connection to one bridge. It is not safe for concurrent use.
type Conn struct {
	stream    io.ReadWriteCloser
	reader    *bufio.Reader
	boundPath func() string
}

// Dial connects to a bridge's management socket. It does not wait for the
// switch, whose every turn may be slow. The connection fails once ctx ends.
func Dial(ctx context.Context, path string) (*Conn, error) {
	stream, err := socket.Dial(ctx, path)
	if err != nil {
		return nil, err
	}
	c := newConn(stream)
	c.boundPath = stream.BoundPath
	if err := c.write(message(typeHello)); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func newConn(stream io.ReadWriteCloser) *Conn {
	return &Conn{stream: stream, reader: bufio.NewReader(stream)}
}

// BoundPath returns the socket's path as the switch spells it.
func (c *Conn) BoundPath() string { return c.boundPath() }

// Close ends the connection. A nil Conn is a no-op.
func (c *Conn) Close() {
	if c != nil {
		_ = c.stream.Close()
	}
}

// Exchange sends messages and a barrier. It returns once the switch has acted on them
// all, with the flows that any [List] among them found. A refusal is an [*Error].
func (c *Conn) Exchange(messages ...Message) (flows []Flow, err error) {
	err = c.write(append(slices.Concat(messages...), message(typeBarrierRequest)...))
	for err == nil {
		var kind byte
		var body []byte
		switch kind, body, err = c.read(); {
		case err != nil:
		case kind == typeBarrierReply:
			return flows, nil
		case kind == typeError && len(body) < 4:
			err = errMalformed
		case kind == typeError:
			err = &Error{Type: order.Uint16(body), Code: order.Uint16(body[2:])}
		case kind == typeMultipartReply:
			var more []Flow
			more, err = parseFlows(body)
			flows = append(flows, more...)
		}
	}
	return nil, err
}

// Apply makes changes so that packets see all of them or none. The commit waits
// for the switch to accept each, or it would go ahead without a refused one.
func (c *Conn) Apply(changes ...Message) error {
	bundle := Bundle(changes...)
	_, err := c.Exchange(bundle[:len(bundle)-1]...)
	if err == nil {
		_, err = c.Exchange(bundle[len(bundle)-1])
	}
	return err
}

// Idle keeps the connection alive until it ends.
func (c *Conn) Idle() {
	for {
		if _, _, err := c.read(); err != nil {
			return
		}
	}
}

// read returns the next message, having answered any echo requests before it.
func (c *Conn) read() (kind byte, body []byte, err error) {
	for {
		header := make([]byte, headerSize)
		if _, err := io.ReadFull(c.reader, header); err != nil {
			return 0, nil, fmt.Errorf("reading from ovs-vswitchd: %w", err)
		}
		size := int(order.Uint16(header[2:]))
		if size < headerSize {
			return 0, nil, errMalformed
		}
		body = make([]byte, size-headerSize)
		if _, err := io.ReadFull(c.reader, body); err != nil {
			return 0, nil, fmt.Errorf("reading from ovs-vswitchd: %w", err)
		}
		if header[1] != typeEchoRequest {
			return header[1], body, nil
		}
		header[1] = typeEchoReply
		if err := c.write(append(header, body...)); err != nil {
			return 0, nil, err
		}
	}
}

func (c *Conn) write(data []byte) error {
	if _, err := c.stream.Write(data); err != nil {
		return fmt.Errorf("writing to ovs-vswitchd: %w", err)
	}
	return nil
}

// An Error is the switch's refusal of a message. The Conn must then be closed.
type Error struct{ Type, Code uint16 }

func (e *Error) Error() string {
	return fmt.Sprintf("ovs-vswitchd refused an OpenFlow 1.4 message (error type %d, code %d): its log says why", e.Type, e.Code)
}

// IsUnknownExtension reports whether the switch is too old for a message.
func IsUnknownExtension(err error) bool {
	const badRequest, badExperimenterType = 1, 4
	e, ok := errors.AsType[*Error](err)
	return ok && *e == Error{badRequest, badExperimenterType}
}
