//go:build e2e

// Remote runs a command on a test's guest, as ssh would. It asks for no key, since a guest reaches only the tests' own network.
//
//	remote               serves, in the guest
//	remote HOST COMMAND  runs the command there, with this environment and no input
package main

import (
	"encoding/gob"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"sync"
)

const port = ":2222"

type request struct{ Env, Args []string }

// A frame is some output or, with no stream, the exit status.
type frame struct {
	Stream, Status int
	Data           []byte
}

func main() {
	if len(os.Args) < 3 {
		log.Fatal(serve())
	}
	log.Fatal(call(os.Args[1], os.Args[2:]))
}

func call(host string, args []string) error {
	conn, err := net.Dial("tcp", host+port)
	if err == nil {
		err = gob.NewEncoder(conn).Encode(request{os.Environ(), args})
	}
	for frames := gob.NewDecoder(conn); err == nil; {
		var f frame
		if err = frames.Decode(&f); err == nil && f.Stream == 0 {
			os.Exit(f.Status)
		}
		_, _ = []*os.File{os.Stdout, os.Stdout, os.Stderr}[f.Stream].Write(f.Data)
	}
	return err
}

func serve() error {
	listener, err := net.Listen("tcp", port)
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			go answer(conn)
		}
	}
	return err
}

type stream struct {
	number int
	send   func(frame) error
}

func (s stream) Write(data []byte) (int, error) {
	return len(data), s.send(frame{Stream: s.number, Data: data})
}

func answer(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	var r request
	if gob.NewDecoder(conn).Decode(&r) != nil {
		return
	}
	var mu sync.Mutex
	frames := gob.NewEncoder(conn)
	send := func(f frame) error {
		mu.Lock()
		defer mu.Unlock()
		return frames.Encode(f)
	}
	cmd := exec.Command("/usr/bin/env", r.Args...) // which looks in the caller's PATH
	cmd.Env, cmd.Stdout, cmd.Stderr = r.Env, stream{1, send}, stream{2, send}
	if err := cmd.Run(); cmd.ProcessState == nil {
		_, _ = fmt.Fprintln(cmd.Stderr, err)
	}
	_ = send(frame{Status: cmd.ProcessState.ExitCode()})
}
