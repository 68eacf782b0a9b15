CALLS ?= 100000
SEED ?= 1

.PHONY: soak bench-policies
soak: build tools ## run a long history of calls, kills and restarts on the OVS network; takes CALLS and SEED
	@scripts/need.sh ovs-vswitchd ip nft
	go test -count=1 -v -timeout 0 $(if $(SUDO),-exec $(SUDO)) ./test/ovs -run '^TestSoak$$' -soak.calls $(CALLS) -soak.seed $(SEED)

bench-policies: build tools ## measure what thousands of NetworkPolicy rules cost a node
	@scripts/need.sh ovs-vswitchd ip nft
	go test -tags cost -count=1 -v $(if $(SUDO),-exec $(SUDO)) ./test/ovs -run '^TestCost'
