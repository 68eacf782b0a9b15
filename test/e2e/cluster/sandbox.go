//go:build e2e

package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const cgroupsVar = "SLUICE_E2E_CGROUPS"

// sandboxScript gives the tests a read-only view of the machine, apart from
// the logs, and the network that the nodes plug into.
const sandboxScript = `
mount --make-rprivate /
mount -t proc proc /proc
mount -t tmpfs tmpfs /run
mount --bind "$1" "$1"
mount --rbind /tmp /tmp
mount -o remount,bind,ro /
ip link set lo up
ip link add lan address 02:00:00:00:00:01 type bridge
ip address add ` + controlPlane + `/24 dev lan
ip link set lan up
`

// janitorScript outlives the tests, however they end, to remove their cgroups:
// the one thing that does not go with a namespace.
const janitorScript = `
cat >/dev/null
for _ in $(seq 600); do
	left=
	for dir in "$@"; do
		[ ! -d "$dir" ] || find "$dir" -depth -type d -delete 2>/dev/null || left=1
	done
	[ -n "$left" ] || exit 0
	sleep 0.1
done
exit 1
`

// Main runs the tests as the first process of new namespaces, so that all that
// they start ends with them. Call it from TestMain.
func Main(m *testing.M) {
	var err error
	if os.Getenv(cgroupsVar) == "" {
		err = supervise()
	} else if err = prepare(); err == nil {
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "end-to-end tests:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func supervise() (err error) {
	if os.Geteuid() != 0 {
		return errors.New(`namespaces need root: run "make e2e", which uses sudo`)
	}
	dirs, err := cgroupHomes(fmt.Sprintf("sluice-e2e-%d", os.Getpid()))
	if err != nil {
		return err
	}
	janitor := exec.Command("sh", append([]string{"-c", janitorScript, "sluice-e2e-janitor"}, dirs...)...)
	janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	lifeline, err := janitor.StdinPipe()
	if err != nil {
		return err
	}
	if err := janitor.Start(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lifeline.Close(), janitor.Wait()) }()
	if err := makeCgroups(dirs); err != nil {
		return err
	}

	runtime.LockOSThread() // the death signal follows the thread that forked
	tests := exec.Command("/proc/self/exe", os.Args[1:]...)
	tests.Env = append(os.Environ(), cgroupsVar+"="+strings.Join(dirs, "\n"))
	tests.Stdin, tests.Stdout, tests.Stderr = os.Stdin, os.Stdout, os.Stderr
	tests.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, Pdeathsig: unix.SIGKILL}
	return tests.Run()
}

const namespaces = unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC

func prepare() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s is for the tests' own use: unset it", cgroupsVar)
	}
	path := []string{os.Getenv("PATH"), Path("bin/e2e"), Path("bin/e2e/conda/bin"), Path("bin/conda/bin"), "/usr/sbin", "/sbin"}
	if err := errors.Join(
		os.Setenv("PATH", strings.Join(path, ":")), os.Setenv("TMPDIR", "/run"), os.Setenv("HOME", "/run"),
		os.MkdirAll(Path(logDir), 0o755),
	); err != nil {
		return err
	}
	_, err := output(exec.Command("sh", "-ec", sandboxScript, "sandbox", Path(logDir)))
	return err
}

// Path returns the absolute name of a file of the checkout.
func Path(name string) string {
	abs, _ := filepath.Abs(filepath.Join("../..", name)) // go test runs in test/e2e
	return abs
}
