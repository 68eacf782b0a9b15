//go:build e2e

package e2e

import (
	"testing"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

func TestAlertRules(t *testing.T) {
	promtool(t, "", "check", "rules", cluster.Path("deploy/alerts/sluice.rules.yaml"))
	promtool(t, "", "test", "rules", "testdata/alerts.yaml")
}
