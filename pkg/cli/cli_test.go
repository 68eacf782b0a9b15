package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func sluicectl(stdin string, args ...string) (status int, stdout, stderr string) {
	var out, errs bytes.Buffer
	return Main(args, strings.NewReader(stdin), &out, &errs), out.String(), errs.String()
}

func TestWrongUsage(t *testing.T) {
	for line, words := range map[string]string{
		"instal":                             "Did you mean this?\ninstall",
		"completion tcsh":                    "unknown command",
		"version now":                        "unknown command",
		"status --jsn":                       "unknown flag",
		"status --bin-dir=":                  "must not be empty",
		"install here":                       "unknown command",
		"install --workers 0":                "use 1 to",
		"install --workers many":             "invalid argument",
		"install --set wrokers=3":            "one of the keys workers,",
		"install --set maxClass={a:b}":       "not valid JSON",
		"install --set Workers=3":            "Did you mean --set workers=",
		"install --set tenant=[]":            "Did you mean --ovs --ovs-set tenants=",
		"install --ovs --ovs-set tenants=":   "has no value",
		"install --set logFile=/a,workers=3": "more than one key",
		"install --ovs --ovs-set tenants=[1] --ovs-set tenants=[2]":      "given twice",
		"install --ovs --ovs-set subnets=10.1.0.0/24 --subnet fd00::/64": "given twice",
		"install --subnet 10.0.0.0/24":                                   "add --ovs",
		"install --ovs --subnet 10.0.0":                                  "not a CIDR",
		"report --since yesterday":                                       "use an age",
		"report --since -1h":                                             "use an age",
		"report --since 1h --until 2h":                                   "is not before",
		"report --pod [":                                                 "not a pattern",
		"why shop/web":                                                   "accepts 2 arg",
		"why shop/web:80 bank/db":                                        "with no port",
		"why shop/web bank/db:70000":                                     "from 1 to 65535",
		"why shop/web bank/db:53/ICMP":                                   "use TCP, UDP or SCTP",
		"why shop/web bank/secret/db":                                    "is no pod, workload, service or address",
		"drops --follow --suggest":                                       "none of the others",
		"drops --since yesterday":                                        "use an age",
		"drops --local --context other":                                  "has no effect with --local",
		"trace 10.0.0.2 fd00::2":                                         "of one family",
		"report --top 0":                                                 "use 1 to",
	} {
		args := strings.Fields(line)
		if args[0] == "install" {
			args = append(args, "--dry-run", "--conf-dir", t.TempDir(), "--bin-dir", t.TempDir())
		}
		status, stdout, stderr := sluicectl("", args...)
		if status != exitUsage || stdout != "" || !strings.Contains(stderr, words) || !strings.Contains(stderr, "--help") {
			t.Errorf("%s: got status %d, %q and %q; want %q", line, status, stdout, stderr, words)
		}
	}
}

func TestHelpVersionAndCompletion(t *testing.T) {
	cases := map[string]string{
		"": "Available Commands", "version": "sluicectl devel (go", "--version": "sluicectl devel", "version --json": `"version": "devel"`,
		"completion bash": "__start_sluicectl", "completion zsh": "#compdef", "completion fish": "complete -c sluicectl",
		"__complete unin": "uninstall", "__complete install --datapath n": "netdev", "__complete install --set q": "queueTimeout=",
	}
	for _, cmd := range newRootCommand().Commands() {
		cases[cmd.Name()+" --help"] = "Examples:"
	}
	for line, words := range cases {
		if status, stdout, _ := sluicectl("", strings.Fields(line)...); status != exitOK || !strings.Contains(stdout, words) {
			t.Errorf("%s: got status %d and %q; want %q", line, status, stdout, words)
		}
	}
}

// onTerminal returns what a command prints on a pseudo-terminal.
func onTerminal(t *testing.T, args ...string) string {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = screen.Close() }()
	number, err := unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN)
	if err != nil || unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0) != nil {
		t.Fatal("cannot unlock the terminal", err)
	}
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	Main(args, strings.NewReader(""), terminal, terminal)
	_ = terminal.Close()
	text, _ := io.ReadAll(screen) // which ends in EIO
	return string(text)
}

func TestColourOnlyOnATerminal(t *testing.T) {
	args := []string{"report", "-"}
	t.Setenv("TERM", "xterm")
	t.Setenv("NO_COLOR", "")
	if text := onTerminal(t, args...); !strings.Contains(text, "\x1b[33m") {
		t.Errorf("no colour on a terminal: %q", text)
	}
	_, piped, _ := sluicectl("", args...)
	t.Setenv("NO_COLOR", "1")
	for _, text := range []string{piped, onTerminal(t, args...)} {
		if strings.Contains(text, "\x1b") || !strings.Contains(text, "no ADD") {
			t.Errorf("got %q, want plain text", text)
		}
	}
}
