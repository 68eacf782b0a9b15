// Puppet is a CNI plugin for tests. It records each call and does what the "on"
// key of its config says for that verb; see package script.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-cni/sluice/test/internal/puppet/script"
)

type config struct {
	ID         string                     `json:"id"`
	On         map[string]script.Act      `json:"on"`
	CNIVersion string                     `json:"cniVersion"`
	PrevResult map[string]json.RawMessage `json:"prevResult"`
}

func main() {
	if len(os.Args) > 1 {
		work(os.Args[1])
	}
	if os.Getenv("CNI_COMMAND") == "VERSION" { // install asks, and that is no call of a pod's
		fmt.Println(`{"cniVersion": "1.1.0", "supportedVersions": ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"]}`)
		return
	}
	stdin, err := io.ReadAll(os.Stdin)
	check(err)
	var c config
	check(json.Unmarshal(stdin, &c))

	event := script.Event{Run: rand.Uint64(), Puppet: c.ID, Command: os.Getenv("CNI_COMMAND"), Container: os.Getenv("CNI_CONTAINERID")}
	begin := event
	begin.Config = stdin
	begin.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return !strings.HasPrefix(v, "CNI_") })
	slices.Sort(begin.Env)
	note(line(script.Begin, begin))

	act := c.On[event.Command]
	perform(act, event)
	note(line(script.End, event))
	if act.Shell != "" {
		check(syscall.Exec("/bin/sh", []string{"sh", "-c", act.Shell}, os.Environ()))
	}
	if act.Stdout == "" && act.Exit == 0 && event.Command == "ADD" {
		act.Stdout = result(c)
	}
	fmt.Print(act.Stdout)
	os.Exit(act.Exit)
}

func perform(act script.Act, event script.Event) {
	parent := os.Getppid()
	if act.Child {
		// With no environment, only its process group says whose child it is.
		child := &exec.Cmd{Path: os.Args[0], Args: []string{os.Args[0], line(script.Work, event)}, Env: []string{}}
		check(child.Start())
		defer func() { _, _ = child.Process.Kill(), child.Wait() }()
	}
	for pid, delay := range map[int]time.Duration{os.Getpid(): act.KillSelf, parent: act.KillParent} {
		if delay > 0 {
			time.Sleep(delay)
			_ = syscall.Kill(pid, syscall.SIGKILL)
			time.Sleep(time.Hour)
		}
	}
	time.Sleep(act.Sleep)
	for act.Hold && !exists(script.AllGo) && !exists(script.Go(event.Container)) {
		time.Sleep(10 * time.Millisecond)
	}
}

func work(line string) {
	for {
		note(line)
		time.Sleep(3 * time.Millisecond)
	}
}

func result(c config) string {
	var interfaces []json.RawMessage
	_ = json.Unmarshal(c.PrevResult["interfaces"], &interfaces) // the first plugin has none
	r := c.PrevResult
	if r == nil {
		r = map[string]json.RawMessage{}
	}
	r["cniVersion"] = marshal(c.CNIVersion)
	r["interfaces"] = marshal(append(interfaces, marshal(map[string]string{"name": c.ID})))
	return string(marshal(r))
}

func line(kind string, e script.Event) string {
	e.Kind = kind
	return string(marshal(e))
}

func note(line string) {
	f, err := os.OpenFile(script.History, os.O_WRONLY|os.O_APPEND, 0)
	check(err)
	_, err = f.WriteString("\n" + line + "\n") // a killed writer may have left half a line
	check(err)
	check(f.Close())
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func marshal(v any) json.RawMessage {
	data, err := json.Marshal(v)
	check(err)
	return data
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "puppet:", err)
		os.Exit(2)
	}
}
