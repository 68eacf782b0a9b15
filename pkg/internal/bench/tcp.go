package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"
)

const (
	serverPort = 5201
	otherPort  = 5202 // which no policy allows

	// A client's first byte says what the server is to do.
	askEcho, askDiscard = 'e', 'd'

	stallLimit = time.Minute
)

type tcpFigures struct {
	gbit, roundTripUs, connections float64
	busy                           bool // the machine was, beforehand
}

// A tcpClient's methods must be called inside its pod.
type tcpClient struct {
	ctx  context.Context
	to   netip.AddrPort
	each time.Duration
}

// measureTCP uses one connection at a time. isolated says whether policies should close the other port.
func measureTCP(ctx context.Context, client, server *pod, each time.Duration, isolated bool) (got tcpFigures, err error) {
	for _, port := range []int{serverPort, otherPort} {
		var l net.Listener
		if err := server.Do(func() (err error) {
			l, err = net.ListenTCP("tcp4", &net.TCPAddr{Port: port})
			return err
		}); err != nil {
			return got, err
		}
		defer func() { _ = l.Close() }()
		go serveTCP(l)
	}
	c := tcpClient{ctx, netip.AddrPortFrom(server.addr, serverPort), each}
	err = client.Do(func() (err error) {
		if err := c.checkPorts(isolated); err != nil {
			return err
		}
		got.busy = !awaitIdle(ctx)
		if got.roundTripUs, err = c.roundTrip(); err != nil {
			return err
		}
		if got.gbit, err = c.throughput(); err != nil {
			return err
		}
		got.connections, err = c.connections()
		return err
	})
	if err != nil {
		return got, fmt.Errorf("TCP from %s to %s: %w", client.addr, server.addr, err)
	}
	return got, nil
}

// checkPorts also gets a tunnel, which may lose its first packet, ready before any clock starts.
func (c tcpClient) checkPorts(isolated bool) error {
	var took time.Duration
	for range 2 {
		began := time.Now()
		if err := c.with(askEcho, echoByte); err != nil {
			return err
		}
		took = time.Since(began)
	}
	c.to = netip.AddrPortFrom(c.to.Addr(), otherPort)
	if !isolated {
		return c.with(askEcho, echoByte)
	}
	if conn, err := net.DialTimeout("tcp4", c.to.String(), 200*time.Millisecond+20*took); err == nil {
		return errors.Join(errors.New("the policies are not in force: a port that they close is open"), conn.Close())
	}
	return nil
}

func serveTCP(l net.Listener) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer func() { _ = conn.Close() }()
			buf := make([]byte, 1)
			_, err := conn.Read(buf)
			echoes := buf[0] == askEcho
			if !echoes {
				buf = make([]byte, 1<<17)
			}
			for err == nil { // the client reports a failure
				if _, err = conn.Read(buf); err == nil && echoes {
					_, err = conn.Write(buf)
				}
			}
		}()
	}
}

// with runs f on a new connection, and ends that with a reset, which leaves no port waiting.
func (c tcpClient) with(ask byte, f func(*net.TCPConn) error) error {
	conn, err := (&net.Dialer{Timeout: stallLimit, KeepAlive: -1}).DialTCP(c.ctx, "tcp4", netip.AddrPort{}, c.to)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(c.ctx, func() { _ = conn.Close() })()
	_, err = conn.Write([]byte{ask})
	if err = errors.Join(err, conn.SetLinger(0), conn.SetDeadline(time.Now().Add(c.each+stallLimit))); err != nil {
		return err
	}
	return f(conn)
}

func echoByte(conn *net.TCPConn) error {
	buf := []byte{0}
	if _, err := conn.Write(buf); err != nil {
		return err
	}
	_, err := conn.Read(buf)
	return err
}

// repeat returns how many microseconds each run of f took.
func (c tcpClient) repeat(f func() error) (took []float64, err error) {
	for end := time.Now().Add(c.each); err == nil && (took == nil || time.Now().Before(end)); {
		began := time.Now()
		err = f()
		took = append(took, float64(time.Since(began))/float64(time.Microsecond))
	}
	return took, err
}

func (c tcpClient) roundTrip() (medianUs float64, err error) {
	var took []float64
	err = c.with(askEcho, func(conn *net.TCPConn) (err error) {
		took, err = c.repeat(func() error { return echoByte(conn) })
		return err
	})
	slices.Sort(took)
	return quantile(took, 0.5), err
}

// throughput stops the clock when the server has read all that was sent.
func (c tcpClient) throughput() (gbit float64, err error) {
	err = c.with(askDiscard, func(conn *net.TCPConn) error {
		buf, began := make([]byte, 1<<17), time.Now()
		writes, err := c.repeat(func() error {
			_, err := conn.Write(buf)
			return err
		})
		if err = errors.Join(err, conn.CloseWrite()); err == nil {
			_, err = io.ReadAll(conn)
		}
		gbit = 8 * float64(len(writes)*len(buf)) / time.Since(began).Seconds() / 1e9
		return err
	})
	return gbit, err
}

func (c tcpClient) connections() (perSecond float64, err error) {
	began := time.Now()
	made, err := c.repeat(func() error { return c.with(askEcho, echoByte) })
	return float64(len(made)) / time.Since(began).Seconds(), err
}
