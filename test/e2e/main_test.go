//go:build e2e

// Package e2e tests Sluice as it is shipped, on real Kubernetes clusters. Run it
// with "make e2e". The steps of one test share a cluster, and build on each other.
package e2e

import (
	"testing"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

func TestMain(m *testing.M) { cluster.Main(m) }

var (
	must  = cluster.Must
	await = cluster.Await
)
