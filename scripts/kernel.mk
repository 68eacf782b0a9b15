KERNEL_TESTS ?= ^Test(Connectivity|Tenant|Policy(Verdicts|Holds|Gives|Outlives|Lets|And|Leaves|Cuts|Ends)|ClusterPolicy(Holds|And)|DropsAre|AuditMode|Flush(Opens|Leaves)|FirewallThat(Changes|Stops)|Tunnel|Encryption|Service|Restart|Reuse|Repair|ADDFinishes|ADDOutwaits|HeldCall|SwitchPod|Upgrade(Loses|Waits|To)|EveryOtherElement|Cgroup)
KERNEL_PACKAGES = ./test/ovs ./test/wrapper ./pkg/internal/ovs/reconcile

.PHONY: test-kernel bench-kernel

# The death signal passes a kill of make on to the script, and from there to QEMU.
test-kernel: build tools released ## run the tests that need the kernel datapath or cgroup v2, in QEMU; pick them with KERNEL_TESTS and KERNEL_SKIP
	@scripts/kernel/fetch.sh
	@scripts/need.sh qemu-system-x86_64 ovs-vswitchd ip tc nft iptables
	@scripts/newest-ovs.sh trixie
	CGO_ENABLED=0 go test -tags kernel -c -o bin/kernel/ $(KERNEL_PACKAGES)
	@exec setpriv --pdeathsig KILL scripts/kernel/boot.sh scripts/kernel/test.sh '$(value KERNEL_TESTS)' '$(value KERNEL_SKIP)' $(KERNEL_PACKAGES)

bench-kernel: build tools ## run the benchmark on the kernel datapath, in QEMU; pass flags in BENCH
	@scripts/kernel/fetch.sh
	@scripts/need.sh qemu-system-x86_64 ovs-vswitchd ip iptables
	@exec setpriv --pdeathsig KILL scripts/kernel/boot.sh bin/sluicectl bench $(BENCH) --cni-path bin/tools --datapath system
