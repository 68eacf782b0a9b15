IMAGE ?= localhost/sluice:latest

.PHONY: image e2e e2e-next

image: ## build the agent's image into dist/sluice-image.tar, with no Docker engine; takes IMAGE and GOARCH
	@scripts/need.sh buildah
	$(GOBUILD) -o bin/image/ ./plugins/... ./cmd/...
	@scripts/image.sh Containerfile bin/image $(IMAGE) dist/sluice-image.tar

# What the tests upgrade to: the same code under another version.
e2e-next: override VERSION = next
e2e-next:
	$(GOBUILD) -o bin/e2e/next/ ./plugins/... ./cmd/...

e2e: build tools e2e-next ## run the tests on real Kubernetes clusters in namespaces; pass go test flags in E2E
	@scripts/need.sh buildah ovs-vswitchd ip iptables nft
	@scripts/e2e-programs.sh
	@scripts/image.sh Containerfile bin localhost/sluice:latest bin/e2e/sluice.tar
	@scripts/image.sh Containerfile bin/e2e/next localhost/sluice:next bin/e2e/sluice-next.tar
	$(GOBUILD) -o bin/e2e/workload/ ./test/e2e/workload
	@scripts/image.sh test/e2e/workload/Containerfile bin/e2e/workload localhost/workload:latest bin/e2e/workload.tar
	go test -tags e2e -count=1 -v -timeout 60m $(if $(SUDO),-exec '$(SUDO) env "PATH=$(PATH)"') ./test/e2e $(E2E)
