CALLS ?= 100000
SEED ?= 1

.PHONY: soak
soak: build tools ## run a long history of calls, kills and restarts on the OVS network; takes CALLS and SEED
	@scripts/need.sh ovs-vswitchd ip nft
	go test -count=1 -v -timeout 0 $(if $(SUDO),-exec $(SUDO)) ./test/ovs -run '^TestSoak$$' -soak.calls $(CALLS) -soak.seed $(SEED)
