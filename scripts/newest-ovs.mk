SUITE ?= sid

.PHONY: test-newest-ovs
test-newest-ovs: build tools released ## run the OVS network's tests on the Open vSwitch of a newer Debian; takes SUITE (sid)
	@scripts/need.sh ip tc nft iptables
	@scripts/newest-ovs.sh '$(SUITE)'
	go test -count=1 -p 1 -timeout 45m \
		-exec '$(SUDO) env "PATH=$(CURDIR)/bin/ovs-$(SUITE)/bin:$(PATH)" "OVS_PKGDATADIR=$(CURDIR)/bin/ovs-$(SUITE)/root/usr/share/openvswitch"' \
		./test/ovs ./pkg/internal/ovs/reconcile
