.PHONY: e2e e2e-images e2e-neighbours e2e-next cluster tomcats cyclonus cyclonus-programs cnp-conformance cnp-programs agnhost e2e-kernel k8s-programs k8s-conformance

# What the tests upgrade to: the same code under another version.
e2e-next: override VERSION = next
e2e-next:
	$(GOBUILD) -o bin/e2e/next/ ./plugins/... ./cmd/...
	$(call BUILD_REFERENCE,bin/e2e/next)

E2E_TEST = go test -tags e2e -count=1 -v $(if $(SUDO),-exec '$(SUDO) env "PATH=$(PATH)"') ./test/e2e

e2e-images: build tools reference released e2e-next
	@scripts/need.sh buildah ovs-vswitchd ip iptables nft
	@scripts/e2e-programs.sh
	@scripts/image.sh Containerfile bin localhost/sluice:latest bin/e2e/sluice.tar
	@scripts/image.sh Containerfile bin/e2e/next localhost/sluice:next bin/e2e/sluice-next.tar
	@for context in bin bin/e2e/next; do scripts/switch-root.sh $(shell go env GOARCH) $$context/switch || exit; done
	@scripts/image.sh switch.Containerfile bin localhost/sluice-switch:latest bin/e2e/switch.tar
	@scripts/image.sh switch.Containerfile bin/e2e/next localhost/sluice-switch:next bin/e2e/switch-next.tar
	@scripts/image.sh $(LAST_RELEASE)/Containerfile $(LAST_RELEASE) localhost/sluice:released bin/e2e/sluice-released.tar
	$(GOBUILD) -o bin/e2e/workload/ ./test/e2e/workload
	@scripts/image.sh test/e2e/workload/Containerfile bin/e2e/workload localhost/workload:latest bin/e2e/workload.tar
	@scripts/tomcat-image.sh

# Others' programs that Sluice is tested with.
e2e-neighbours: e2e-images
	@scripts/need.sh podman
	$(GOBUILD) -tags e2e -o bin/e2e/ ./test/e2e/multus
	CGO_ENABLED=0 go test -C tools/critest -c -ldflags '-s -w' -o ../../bin/e2e/critest sigs.k8s.io/cri-tools/cmd/critest
	@scripts/image.sh test/e2e/busybox.Containerfile bin/e2e/busybox localhost/busybox:latest bin/e2e/busybox.tar
	CGO_ENABLED=0 go build -C tools/descheduler -ldflags '-s -w' -o ../../bin/e2e/descheduler/ tool
	@scripts/image.sh test/e2e/descheduler.Containerfile bin/e2e/descheduler localhost/descheduler:latest bin/e2e/descheduler.tar

e2e: e2e-neighbours ## run the tests on real Kubernetes clusters in namespaces; pass go test flags in E2E
	$(E2E_TEST) -timeout 5h -skip 'Cyclonus|Conformance|Guests|Shell|Tomcats' $(E2E)

# The recipe reads this from the environment, where no character in it is special.
cluster: export SLUICE_RUN := $(value RUN)
unexport RUN
cluster: e2e-images ## open a shell on a throwaway two-node cluster with Sluice, or run the command in RUN there
	go test -tags e2e -c -o bin/e2e/e2e.test ./test/e2e
	@cd test/e2e && $(if $(SUDO),$(SUDO) env "PATH=$$PATH") ../../bin/e2e/e2e.test -test.run '^TestShell$$' -command "$$SLUICE_RUN"

tomcats: e2e-images ## start 16 Tomcats at once on a throwaway node of two cores, without pacing and with it
	go test -tags e2e -c -o bin/e2e/e2e.test ./test/e2e
	@cd test/e2e && $(if $(SUDO),$(SUDO) env "PATH=$$PATH") ../../bin/e2e/e2e.test -test.run '^TestTomcats$$'

agnhost:
	CGO_ENABLED=0 go build -C tools/agnhost -ldflags '-s -w' -o ../../bin/e2e/agnhost/ k8s.io/kubernetes/test/images/agnhost

cyclonus-programs: agnhost
	CGO_ENABLED=0 go build -C tools/cyclonus -ldflags '-s -w' -o ../../bin/e2e/ tool
	@scripts/image.sh test/e2e/agnhost.Containerfile bin/e2e/agnhost localhost/e2e-test-images/agnhost:2.43 bin/e2e/agnhost.tar

cyclonus: e2e-images cyclonus-programs ## run the NetworkPolicy conformance suite cyclonus on a two-node cluster; pass its flags in CYCLONUS
	$(E2E_TEST) -timeout 0 -run Cyclonus $(E2E) -cyclonus '$(CYCLONUS)'

cnp-programs: agnhost
	CGO_ENABLED=0 go test -C tools/conformance -c -ldflags '-s -w' -o ../../bin/e2e/cnp-conformance sigs.k8s.io/network-policy-api/conformance
	$(GOBUILD) -tags e2e -o bin/e2e/agnhost/ ./test/e2e/rawsctp
	@scripts/image.sh test/e2e/conformance.Containerfile bin/e2e/agnhost localhost/conformance:latest bin/e2e/conformance.tar

# It has the version of the chart's switch, since the userspace tracker of Open vSwitch 3.1 reads no ports in SCTP.
cnp-conformance: export PATH := $(CURDIR)/bin/ovs-trixie/bin:$(PATH)
cnp-conformance: e2e-images cnp-programs ## run the ClusterNetworkPolicy conformance suite on a two-node cluster
	@scripts/newest-ovs.sh trixie
	$(E2E_TEST) -timeout 2h -run ClusterPolicyConformance $(E2E)

e2e-kernel: e2e-images cyclonus-programs ## run a cluster of two QEMU guests, with the kernel datapath, cgroup v2 and systemd
	@scripts/need.sh qemu-system-x86_64
	@scripts/kernel/node.sh
	$(GOBUILD) -tags e2e -o bin/e2e/ ./test/e2e/remote
	$(E2E_TEST) -timeout 3h -run Guests $(E2E)

k8s-programs: agnhost
	CGO_ENABLED=0 go test -C tools/agnhost -c -vet=off -ldflags '-s -w' -o ../../bin/e2e/k8s-e2e.test k8s.io/kubernetes/test/e2e
	CGO_ENABLED=0 go build -C tools/agnhost -ldflags '-s -w' -o ../../bin/e2e/ github.com/onsi/ginkgo/v2/ginkgo
	@scripts/k8s-test-images.sh

k8s-conformance: e2e-images k8s-programs ## run Kubernetes' own network conformance and NetworkPolicy tests on a two-node cluster
	$(E2E_TEST) -timeout 4h -run KubernetesConformance $(E2E)
