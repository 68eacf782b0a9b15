VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
GOBUILD = CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X github.com/sluice-cni/sluice/pkg/internal/sys/version.release=$(VERSION)'

# Namespaces need root. Only the programs that make them run under sudo, never the build.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

export PATH := $(PATH):/usr/local/sbin:/usr/sbin:/sbin

.PHONY: help build tools demo bench test lint clean

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## build the programs into bin/
	$(GOBUILD) -o bin/ ./plugins/... ./cmd/...

# The reference plugins and cnitool, for tests and benchmarks, and in old/ the bandwidth plugin that uses htb.
tools:
	CGO_ENABLED=0 go build -C tools -trimpath -ldflags '-s -w' -o ../bin/tools/ tool
	CGO_ENABLED=0 go build -C tools/old -trimpath -ldflags '-s -w' -o ../../bin/tools/old/ tool

demo: ## start 100 pods at once on a throwaway node, with one worker and with the pool
	@scripts/need.sh ovs-vswitchd
	$(GOBUILD) -o bin/ ./plugins/... ./cmd/sluicectl
	@mkdir -p bin/demo
	$(SUDO) bin/sluicectl bench --pods 100 --rounds 1 --arm one-worker --arm sluice --log-dir bin/demo

bench: build tools ## compare the ways to connect a burst of pods; pass flags in BENCH
	@scripts/need.sh ovs-vswitchd ip iptables
	$(SUDO) bin/sluicectl bench $(BENCH) --cni-path bin/tools

test: build tools released ## run the unit tests with the race detector, then the tests in namespaces
	@scripts/need.sh gcc ovs-vswitchd ip tc nft iptables
	CGO_ENABLED=1 go test -race -timeout 45m $(if $(SUDO),-exec $(SUDO)) ./pkg/... ./cmd/... ./plugins/...
	go test -count=1 -p 1 -timeout 45m $(if $(SUDO),-exec $(SUDO)) $(if $(WITHOUT_HISTORY),-skip $(HISTORY_TESTS)) ./test/...

lint: ## run golangci-lint, go vet, shellcheck and actionlint, and see that the overlays are up to date
	@scripts/need.sh shellcheck
	@scripts/conda.sh actionlint
	CGO_ENABLED=0 go build -C tools/lint -o ../../bin/tools/ tool
	go vet -tags e2e,dist,cost,kernel ./...
	bin/tools/golangci-lint run ./...
	shellcheck .ci/run $$(find scripts pkg test deploy -name '*.sh')
	PATH="$$PATH:bin/conda/bin" actionlint .github/workflows/*.yaml
	scripts/overlays.sh --check

clean: ## remove what was built
	rm -rf bin dist

include $(wildcard scripts/*.mk)
