KERNEL_TESTS ?= ^Test(Connectivity|Tenant|Tunnel|Service|Restart)

.PHONY: test-kernel

# The death signal passes a kill of make on to the script, and from there to QEMU.
test-kernel: build tools released ## run the OVS tests on the kernel datapath, in QEMU; pick them with KERNEL_TESTS
	@scripts/kernel/fetch.sh
	@scripts/need.sh qemu-system-x86_64 ovs-vswitchd ip tc nft iptables
	CGO_ENABLED=0 go test -c -o bin/kernel/ovs.test ./test/ovs
	@exec setpriv --pdeathsig KILL scripts/kernel/boot.sh bin/kernel/ovs.test '$(value KERNEL_TESTS)'
