//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/timing"
	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// Debian's default network, which unlike those that podman makes does not declare "ips", here with IPv6 too.
const podmanNetwork = `{"cniVersion": "0.4.0", "name": "podman", "plugins": [
	{"type": "bridge", "bridge": "cni-podman0", "isGateway": true, "ipMasq": true, "hairpinMode": true, "ipam": {"type": "host-local",
		"routes": [{"dst": "0.0.0.0/0"}], "ranges": [[{"subnet": "10.88.0.0/16"}], [{"subnet": "fd00:88::/64"}]]}},
	{"type": "portmap", "capabilities": {"portMappings": true}}, {"type": "firewall"}, {"type": "tuning"}]}`

// The host has no systemd, and may not raise limits.
const podmanSettings = `
[containers]
default_ulimits = []
log_driver = "k8s-file"
[network]
network_backend = "cni"
default_subnet = "10.87.0.0/16"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
runtime = "runc"
`

// A podmanHost has Debian's podman and plugins, and nothing in /opt/cni/bin.
type podmanHost struct{ *cluster.Node }

func TestPodman(t *testing.T) {
	for network, create := range map[string]func(*testing.T, podmanHost){
		"podman": func(t *testing.T, h podmanHost) {
			h.WriteFile(t, "/etc/cni/net.d/87-podman-bridge.conflist", podmanNetwork)
		},
		"shop": func(t *testing.T, h podmanHost) {
			h.podman(t, "network create --label team=shop --subnet 10.88.0.0/16 --subnet fd00:88::/64 shop")
		},
	} {
		t.Run(network, func(t *testing.T) {
			h := podmanHost{cluster.StartAPI(t).AddHost(t, "a")}
			h.WriteFile(t, "/etc/containers/containers.conf", podmanSettings)
			create(t, h)
			h.podman(t, "load -q -i "+cluster.Path("bin/e2e/workload.tar"))
			h.podman(t, "run -d --name old --network "+network+" "+cluster.WorkloadImage+" serve")
			const listing = `cd /etc/cni/net.d; sha256sum *.conflist*`
			folder := h.Sh(t, listing)
			h.use(t, network)

			said := sluicectlOn(t, h.Node, "install")
			before, after, warned := strings.Cut(said, `Warning: The plugin "bridge" runs outside`)
			if warned != (network == "shop") || strings.Contains(before+after, "arning") {
				t.Errorf("install said:\n%s", said)
			}
			wantWords(t, sluicectlOn(t, h.Node, "install"), "othing")
			sluicectlOn(t, h.Node, "status")
			h.use(t, network)
			h.podman(t, "network reload old")
			adds := records(t, h.Node, func(r timing.Record) bool { return r.Command == "ADD" && r.Outcome == timing.OK })
			if len(adds) != 7 {
				t.Errorf("%d ADDs went through Sluice, want 7", len(adds))
			}

			sluicectlOn(t, h.Node, "uninstall")
			h.podman(t, "rm -f -t 0 old")
			sluicectlOn(t, h.Node, "uninstall", "--purge")
			if got := h.Sh(t, listing); got != folder {
				t.Errorf("the folder had\n%s\nand has\n%s", folder, got)
			}
			h.use(t, network)
		})
	}
}

func TestPodmanGivesNoOtherNetworkAWrappedOnesSubnet(t *testing.T) {
	h := podmanHost{cluster.StartAPI(t).AddHost(t, "a")}
	h.WriteFile(t, "/etc/containers/containers.conf", podmanSettings)
	place := func(network string) []string {
		return strings.Split(h.podman(t, "network inspect --format {{.NetworkInterface}},{{.Subnets}} "+network), ",")
	}
	h.podman(t, "network create shop")
	shop := place("shop")
	sluicectlOn(t, h.Node, "install")
	h.podman(t, "network create zoo")
	if zoo := place("zoo"); zoo[0] == shop[0] || zoo[1] == shop[1] {
		t.Errorf("one network has %q, and the other %q", shop, zoo)
	}
}

func TestPodmanOnTheOVSNetwork(t *testing.T) {
	h := podmanHost{cluster.StartAPI(t).AddHost(t, "a")}
	h.StartOVS(t)
	h.WriteFile(t, "/etc/containers/containers.conf", podmanSettings)
	h.podman(t, "load -q -i "+cluster.Path("bin/e2e/workload.tar"))
	wantWords(t, sluicectlOn(t, h.Node, "install", "--ovs", "--subnet", "10.128.0.0/24", "--datapath", "netdev"), "plugins from /usr/lib/cni")
	h.podman(t, "run -d --name one --hostname one --network pods --ip 10.128.0.50 -p 8050:8080 "+cluster.WorkloadImage+" serve")
	h.podman(t, "network reload one")
	h.awaitServing(t, map[string]string{"10.128.0.50:8080": "one", h.Address + ":8050": "one"})
	sluicectlOn(t, h.Node, "status")
}

// awaitServing takes each address, and the name of the container that is to answer there.
func (h podmanHost) awaitServing(t *testing.T, containers map[string]string) {
	t.Helper()
	h.Sh(t, "ip neighbour flush all") // a reload changes a MAC
	for addr, name := range containers {
		await(t, addr, func() error {
			got, err := getFromNode(h.Node, addr)
			if err == nil {
				wantWords(t, got, name+" ")
			}
			return err
		})
	}
}

// podman fails the test at a warning too.
func (h podmanHost) podman(t *testing.T, args string) string {
	t.Helper()
	out, err := h.TrySh(`podman $1 2>&1`, args)
	if err != nil || strings.Contains(out, "level=") {
		t.Fatalf("podman %s: %v\n%s", args, err, out)
	}
	return out
}

// use does what must work alike with and without Sluice, in six ADDs.
func (h podmanHost) use(t *testing.T, network string) {
	t.Helper()
	run := func(flags, command string) string {
		return h.podman(t, "run --network "+network+" "+flags+" "+cluster.WorkloadImage+" "+command)
	}
	run("-d --name one --hostname one --ip 10.88.0.50 --mac-address 02:00:00:00:00:50 -p 8050:8080", "serve")
	run("-d --name two --hostname two --ip 10.88.0.51 --ip6 fd00:88::51 --network-alias second", "serve")
	serves := func() {
		h.awaitServing(t, map[string]string{"10.88.0.50:8080": "one", h.Address + ":8050": "one", "[fd00:88::51]:8080": "two"})
	}
	serves()
	h.podman(t, "network reload one two")
	serves()
	h.podman(t, "network disconnect "+network+" one")
	h.podman(t, "network connect --ip 10.88.0.50 --alias first "+network+" one")
	serves()
	server := "10.88.0.51"
	if network != "podman" { // the default network has no DNS
		server = "second"
	}
	wantWords(t, run("--rm", "get "+server+":8080"), "two ")
	wantWords(t, h.podman(t, "network inspect "+network), "10.88.0.0/16", "fd00:88::/64")
	h.podman(t, "rm -f -t 0 one two")
}
