IMAGE ?= localhost/sluice:latest
SWITCH_IMAGE ?= $(shell echo '$(IMAGE)' | sed -E 's,(:[^:/]*)?$$,-switch&,')

.PHONY: image reference overlays

# Takes a folder. The tag tells these builds from a node's own.
BUILD_REFERENCE = CGO_ENABLED=0 go build -C tools -tags sluice -trimpath -buildvcs=false -ldflags '-s -w' -o ../$(1)/reference/ \
	$(addprefix github.com/containernetworking/plugins/plugins/,main/loopback meta/portmap meta/bandwidth)

reference:
	$(call BUILD_REFERENCE,bin)

image: context = bin/image/$(shell go env GOARCH)
image: ## build the agent's and the switch's images into dist/, with no Docker engine; takes IMAGE and GOARCH
	@scripts/need.sh buildah
	$(GOBUILD) -o $(context)/ ./plugins/... ./cmd/...
	$(call BUILD_REFERENCE,$(context))
	@scripts/image.sh Containerfile $(context) $(IMAGE) dist/sluice-image.tar
	@scripts/switch-root.sh $(shell go env GOARCH) $(context)/switch
	@scripts/image.sh switch.Containerfile $(context) $(SWITCH_IMAGE) dist/sluice-switch-image.tar

overlays: ## make the manifests of the kustomize folders from the chart
	scripts/overlays.sh
