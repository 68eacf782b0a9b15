// Workload is the one program in the end-to-end tests' pods.
//
//	workload              waits, as a sandbox's first process
//	workload serve        answers on port 8080
//	workload warm CPU TO  first uses that much CPU time, and tells the UDP address TO once it serves
//	workload work CPU N   first uses that much CPU time on N threads, and then serves
//	workload until TIME   sleeps until then, in RFC 3339, or for a time such as 12s
//	workload grow         takes memory until it is killed
//	workload spin         uses a CPU until it is stopped
//	workload get ADDR     prints the server's name and the address that it saw
//	workload stream ADDR  exchanges packets until stdin ends; fails if one is lost
package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"
)

const (
	port    = ":8080"
	padding = 128 << 10 // after the greeting, so that full-sized packets must pass
	limit   = 20 * time.Second
)

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 0:
		awaitStop()
	case args[0] == "serve":
		err = serve(func() error { return nil })
	case len(args) == 3 && args[0] == "warm":
		err = warm(args[1], args[2])
	case len(args) == 3 && args[0] == "work":
		err = work(args[1], args[2])
	case len(args) == 2 && args[0] == "until":
		err = until(args[1])
	case args[0] == "grow":
		grow()
	case args[0] == "spin":
		go burn(math.MaxInt64)
		awaitStop()
	case len(args) == 2 && args[0] == "get":
		err = get(args[1])
	case len(args) == 2 && args[0] == "stream":
		err = stream(args[1])
	default:
		err = errors.New("usage: workload [serve | warm CPU TO | work CPU N | until TIME | grow | spin | get ADDR | stream ADDR]")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func awaitStop() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	<-stop
}

// burn returns once the process has used that much CPU time.
func burn(cpu time.Duration) {
	for used := (syscall.Rusage{}); time.Duration(used.Utime.Nano()+used.Stime.Nano()) < cpu; {
		for start := time.Now(); time.Since(start) < time.Millisecond; {
			continue
		}
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used) // fails only for another first argument
	}
}

func work(cpu, threads string) error {
	need, needErr := time.ParseDuration(cpu)
	n, err := strconv.Atoi(threads)
	if err := errors.Join(needErr, err); err != nil {
		return err
	}
	runtime.GOMAXPROCS(n)
	var burning sync.WaitGroup
	for range n {
		burning.Go(func() { burn(need) })
	}
	burning.Wait()
	return serve(func() error { return nil })
}

func until(when string) error {
	wait, err := time.ParseDuration(when)
	if err != nil {
		var end time.Time
		end, err = time.Parse(time.RFC3339Nano, when)
		wait = time.Until(end)
	}
	time.Sleep(wait)
	return err
}

func grow() {
	for kept := [][]byte{}; ; time.Sleep(20 * time.Millisecond) {
		kept = append(kept, bytes.Repeat([]byte{byte(len(kept)) | 1}, 1<<20))
	}
}

func warm(cpu, to string) error {
	need, err := time.ParseDuration(cpu)
	if err != nil {
		return err
	}
	burn(need)
	return serve(func() error {
		conn, err := net.Dial("udp", to)
		if err != nil {
			return err
		}
		name, _ := os.Hostname()
		// It says so until it is answered, since a packet may be lost.
		for {
			_, _ = conn.Write([]byte(name))
			again := time.Now().Add(200 * time.Millisecond)
			_ = conn.SetDeadline(again)
			if _, err := conn.Read(make([]byte, 1)); err == nil {
				return conn.Close()
			}
			time.Sleep(time.Until(again))
			_ = conn.SetDeadline(time.Time{})
		}
	})
}

// serve greets each TCP client and then echoes, and echoes UDP. It calls ready once it does.
func serve(ready func() error) error {
	name, _ := os.Hostname()
	udp, err := net.ListenPacket("udp", port)
	if err != nil {
		return err
	}
	tcp, err := net.Listen("tcp", port)
	if err != nil {
		return err
	}
	go func() {
		for buf := make([]byte, 64); ; {
			if n, from, err := udp.ReadFrom(buf); err == nil {
				_, _ = udp.WriteTo(buf[:n], from)
			}
		}
	}()
	go func() {
		for {
			conn, err := tcp.Accept()
			if err != nil {
				return
			}
			go func() {
				defer func() { _ = conn.Close() }()
				client := conn.RemoteAddr().(*net.TCPAddr).IP
				_, _ = fmt.Fprintf(conn, "%s %s\n%s", name, client, make([]byte, padding))
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	go func() {
		if err := ready(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}()
	awaitStop()
	return nil
}

func greet(addr string) (conn net.Conn, greeting string, err error) {
	if conn, err = net.DialTimeout("tcp", addr, 4*time.Second); err != nil {
		return nil, "", err
	}
	_ = conn.SetDeadline(time.Now().Add(limit))
	r := bufio.NewReader(conn)
	if greeting, err = r.ReadString('\n'); err == nil {
		_, err = r.Discard(padding)
	}
	return conn, greeting, err
}

func get(addr string) error {
	_, greeting, err := greet(addr)
	fmt.Print(greeting)
	return err
}

// stream keeps one TCP connection, which shows a reset, and one UDP flow, which
// shows a single drop. Each packet waits for its echo, so a busy machine loses none.
func stream(addr string) error {
	tcp, _, err := greet(addr)
	if err != nil {
		return err
	}
	udp, err := net.Dial("udp", addr)
	if err != nil {
		return err
	}
	stop := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(stop)
	}()
	fmt.Println("started")
	for n, tick := 0, time.Tick(5*time.Millisecond); ; n++ {
		select {
		case <-stop:
			fmt.Println(n, "round trips, none lost")
			return nil
		case <-tick:
		}
		if err := errors.Join(echo(udp, n), echo(tcp, n)); err != nil {
			return fmt.Errorf("packet %d: %w", n, err)
		}
	}
}

func echo(conn net.Conn, n int) error {
	sent := []byte(strconv.Itoa(n))
	got := make([]byte, len(sent))
	_ = conn.SetDeadline(time.Now().Add(limit))
	if _, err := conn.Write(sent); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	if !bytes.Equal(got, sent) {
		return fmt.Errorf("got the echo %q", got)
	}
	return nil
}
