module github.com/sluice-cni/sluice/tools/critest

go 1.26.8

// It is a test package: build it with "go test -c".
tool sigs.k8s.io/cri-tools/cmd/critest

require sigs.k8s.io/cri-tools v1.34.0 // indirect
