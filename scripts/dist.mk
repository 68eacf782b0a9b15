PREFIX ?= /usr/local
DESTDIR ?=
ARCHES ?= amd64 arm64
REPOSITORY ?= localhost/sluice

# The scripts read these from the environment, where no character in them is special.
install uninstall: export PREFIX := $(PREFIX)
install uninstall: export DESTDIR := $(DESTDIR)

.PHONY: install uninstall dist test-dist

# Under sudo there is often no go on PATH; then what "make build" left is installed.
install: $(if $(shell command -v go),build) ## install the programs under PREFIX (/usr/local) and DESTDIR
	scripts/layout.sh install bin

uninstall: ## remove what make install installed
	scripts/layout.sh uninstall

dist: ## build a release into dist/: archives, packages, images, the chart, an SBOM and checksums; takes ARCHES and REPOSITORY
	@scripts/need.sh buildah
	@scripts/conda.sh syft
	CGO_ENABLED=0 go build -C tools/dist -o ../../bin/dist/ tool
	umask 022 && for arch in $(ARCHES); do export GOOS=linux GOARCH=$$arch && \
		$(GOBUILD) -o bin/dist/$$arch/ ./plugins/... ./cmd/... && $(call BUILD_REFERENCE,bin/dist/$$arch) && \
		scripts/switch-root.sh $$arch bin/dist/$$arch/switch || exit; done
	scripts/dist.sh '$(VERSION)' '$(REPOSITORY)' $(ARCHES)

test-dist: build tools dist ## use each part of a release, and see that a clone builds the same bytes
	@scripts/need.sh ovs-vswitchd ip iptables dpkg rpm
	@scripts/debian.sh trixie $(shell go env GOHOSTARCH) bin/debian/qemu qemu-user
	go test -count=1 -timeout 45m -tags dist -run Dist $(if $(SUDO),-exec '$(SUDO) env "PATH=$(PATH)"') ./test/ctl
