PREFIX ?= /usr/local
DESTDIR ?=
ARCHES ?= amd64 arm64

# The scripts read these from the environment, where no character in them is special.
install uninstall: export PREFIX := $(PREFIX)
install uninstall: export DESTDIR := $(DESTDIR)

.PHONY: install uninstall dist test-dist

# Under sudo there is often no go on PATH; then what "make build" left is installed.
install: $(if $(shell command -v go),build) ## install the programs under PREFIX (/usr/local) and DESTDIR
	scripts/layout.sh install bin

uninstall: ## remove what make install installed
	scripts/layout.sh uninstall

dist: ## build tarballs, debs, rpms, the Helm chart and checksums into dist/, for ARCHES (amd64 arm64)
	CGO_ENABLED=0 go build -C tools/dist -o ../../bin/dist/ tool
	for arch in $(ARCHES); do GOOS=linux GOARCH=$$arch $(GOBUILD) -o bin/dist/$$arch/ ./plugins/... ./cmd/... || exit; done
	scripts/dist.sh '$(VERSION)' $(ARCHES)

test-dist: build tools dist ## install the packages, and a clone, in scratch folders and use them
	@scripts/need.sh ovs-vswitchd ip iptables dpkg rpm
	go test -count=1 -timeout 30m -tags dist -run Dist $(if $(SUDO),-exec '$(SUDO) env "PATH=$(PATH)"') ./test/ctl
