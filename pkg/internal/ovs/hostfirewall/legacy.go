package hostfirewall

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// The kernel takes a legacy table only whole, in a form that is the program's business. So this file runs the node's own.

func legacyProgram(family nftables.TableFamily) string {
	if family == nftables.TableFamilyIPv6 {
		return "ip6tables"
	}
	return "iptables"
}

func runLegacy(family nftables.TableFamily, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	// The agent's image has no such program, but its pod sees the node's first process, and so its files.
	for _, root := range []string{"", "/proc/1/root"} {
		for _, name := range []string{legacyProgram(family) + "-legacy", legacyProgram(family)} {
			for _, dir := range []string{"/usr/sbin/", "/sbin/"} {
				if _, err := os.Lstat(root + dir + name); err != nil {
					continue
				}
				cmd := exec.CommandContext(ctx, dir+name, append([]string{"-w"}, args...)...)
				cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", []string{}, &syscall.SysProcAttr{Chroot: root}
				out, err := cmd.Output()
				if exit, ok := errors.AsType[*exec.ExitError](err); ok {
					err = fmt.Errorf("%s: %.200s", name, strings.TrimSpace(string(exit.Stderr)))
				}
				return string(out), err
			}
		}
	}
	return "", errors.New(legacyProgram(family) + " is not installed")
}

// listLegacy returns the words of each policy and rule of the filter table, or of one chain. On a node that
// does not use that table it runs nothing, since even a listing would load it.
func listLegacy(family nftables.TableFamily, chain ...string) [][]string {
	tables, _ := os.ReadFile("/proc/thread-self/net/" + strings.TrimSuffix(legacyProgram(family), "tables") + "_tables_names")
	if !slices.Contains(strings.Fields(string(tables)), "filter") {
		return nil
	}
	out, _ := runLegacy(family, append([]string{"-S"}, chain...)...) // what cannot be read cannot be changed either
	var lines [][]string
	for line := range strings.Lines(out) {
		reader := csv.NewReader(strings.NewReader(strings.TrimSpace(line)))
		reader.Comma, reader.LazyQuotes = ' ', true
		if words, _ := reader.Read(); len(words) >= 2 {
			lines = append(lines, words)
		}
	}
	return lines
}

// legacyRules is [Chain.list] for the listing of one chain.
func legacyRules(lines [][]string) (rules [][]string, comments []string) {
	for _, words := range lines {
		if words[0] == "-A" {
			rules, comments = append(rules, words), append(comments, ourComment(strings.Join(words, " ")))
		}
	}
	return rules, comments
}

func (o Opening) setLegacyRules(bridge string) error {
	old, comments := legacyRules(listLegacy(o.Family, o.Name))
	var commands [][]string
	for _, purpose := range o.Rules {
		match := map[string][]string{
			fromPods: {"-i", bridge}, toPods: {"-o", bridge},
			replies: {"-o", bridge, "-m", "conntrack", "--ctstate", "RELATED,ESTABLISHED"}, services: {"-o", bridge, "-m", "conntrack", "--ctstate", "DNAT"},
		}[purpose]
		commands = append(commands, slices.Concat([]string{"-A", o.Name}, match, []string{"-m", "comment", "--comment", commentPrefix(bridge) + purpose, "-j", "ACCEPT"}))
	}
	for i, words := range old { // last, so that the pods are never without
		if strings.HasPrefix(comments[i], commentPrefix(bridge)) {
			commands = append(commands, append([]string{"-D"}, words[1:]...))
		}
	}
	for _, args := range commands {
		if _, err := runLegacy(o.Family, args...); err != nil {
			return err
		}
	}
	return nil
}

// legacyTable returns the filter table as [Find] needs it.
func legacyTable(family nftables.TableFamily) table {
	t := table{}
	for _, words := range listLegacy(family) {
		if t[words[1]] == nil {
			t[words[1]] = &chain{Chain: Chain{Family: family, Table: "filter", Name: words[1], Legacy: true}}
		}
		switch c := t[words[1]]; words[0] {
		case "-P":
			c.hook = map[string]*nftables.ChainHook{"INPUT": nftables.ChainHookInput, "FORWARD": nftables.ChainHookForward, "OUTPUT": nftables.ChainHookOutput}[c.Name]
			c.drops = slices.Contains(words, "DROP")
		case "-A":
			c.rules = append(c.rules, legacyRule(words))
		}
	}
	return t
}

func legacyRule(words []string) rule {
	end := slices.IndexFunc(words, func(word string) bool { return word == "-j" || word == "-g" })
	if end < 0 || end == len(words)-1 {
		return rule{}
	}
	r := rule{label: strings.Join(words, " "), target: words[end+1], applies: func(p Packet) answer { return legacyMatches(words[2:end], p) }}
	r.action = map[string]action{"ACCEPT": accept, "DROP": drop, "REJECT": drop, "RETURN": leave}[r.target]
	if r.action == goOn {
		r.action = map[string]action{"-j": jump, "-g": goTo}[words[end]] // a target such as LOG is no chain, and so does nothing
	}
	return r
}

func legacyMatches(words []string, p Packet) answer {
	all, inverted := yes, false
	for ; len(words) > 0; words = words[1:] {
		option, value := words[0], ""
		if option == "!" {
			inverted = true
			continue
		}
		if len(words) > 1 && words[1] != "!" && !strings.HasPrefix(words[1], "-") {
			words, value = words[1:], words[1]
		}
		all, inverted = min(all, legacyMatch(option, value, p).invertedIf(inverted)), false
	}
	return all
}

func legacyMatch(option, value string, p Packet) answer {
	isLink := func(name string) answer {
		start, wild := strings.CutSuffix(value, "+")
		return known(name != Unknown, name == value || wild && strings.HasPrefix(name, start))
	}
	isIn := func(a netip.Addr) answer {
		prefix, err := netip.ParsePrefix(value)
		return known(err == nil && a.IsValid(), prefix.Contains(a))
	}
	switch option {
	case "-m":
		return known(slices.Contains([]string{"comment", "conntrack", "state", "tcp", "udp"}, value), true)
	case "--comment":
		return yes
	case "-i":
		return isLink(p.In)
	case "-o":
		return isLink(p.Out)
	case "-s":
		return isIn(p.From)
	case "-d":
		return isIn(p.To)
	case "-p":
		return known(p.Protocol == unix.IPPROTO_UDP, value == "udp")
	case "--dport":
		port, err := strconv.Atoi(value)
		return known(err == nil && p.Port != 0, port == int(p.Port))
	case "--ctstate", "--state":
		return known(true, slices.Contains(strings.Split(value, ","), "NEW"))
	}
	return maybe
}
