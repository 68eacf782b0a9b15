module github.com/sluice-cni/sluice/tools/conformance

go 1.26.8

// It is a test package: build it with "go test -c".
tool sigs.k8s.io/network-policy-api/conformance

require sigs.k8s.io/network-policy-api v0.3.1 // indirect
