//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

const prometheusAddr = "127.0.0.1:9090"

// scrapeConfig does for the PodMonitor's few keys what the Prometheus Operator would. Debian's
// Prometheus cannot discover pods, so it is given every port of each, with the labels that it would have found.
func scrapeConfig(t *testing.T, c *cluster.Cluster) string {
	var monitor struct {
		APIVersion, Kind string
		Metadata         struct{ Name, Namespace string }
		Spec             struct {
			Selector            struct{ MatchLabels map[string]string }
			PodMetricsEndpoints []struct {
				Port        string
				Relabelings []struct {
					Action, TargetLabel string
					SourceLabels        []string
				}
			}
		}
	}
	documents := strings.Split(c.Kubectl(t, "kustomize", cluster.Path("deploy/monitoring")), "\n---\n")
	must(t, yaml.UnmarshalStrict([]byte(documents[slices.IndexFunc(documents, func(d string) bool { return strings.Contains(d, "\nkind: PodMonitor\n") })]), &monitor))
	endpoint := monitor.Spec.PodMetricsEndpoints[0]
	rules := []string{fmt.Sprintf("{action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: %q}", endpoint.Port)}
	for key, value := range monitor.Spec.Selector.MatchLabels {
		rules = append(rules, fmt.Sprintf("{action: keep, source_labels: [__meta_kubernetes_pod_label_%s], regex: %q}", labelName(key), value))
	}
	for _, r := range endpoint.Relabelings {
		rules = append(rules, fmt.Sprintf("{action: %s, source_labels: [%s], target_label: %s}", r.Action, strings.Join(r.SourceLabels, ", "), r.TargetLabel))
	}
	pods, err := cluster.Get[corev1.PodList](c, "/api/v1/namespaces/"+monitor.Metadata.Namespace+"/pods")
	must(t, err)
	var targets []string
	for _, p := range pods.Items {
		labels := "__meta_kubernetes_pod_node_name: " + p.Spec.NodeName
		for key, value := range p.Labels {
			labels += fmt.Sprintf(", __meta_kubernetes_pod_label_%s: %q", labelName(key), value)
		}
		for _, port := range p.Spec.Containers[0].Ports {
			targets = append(targets, fmt.Sprintf(`{targets: ["%s:%d"], labels: {%s, __meta_kubernetes_pod_container_port_name: %q}}`, p.Status.PodIP, port.ContainerPort, labels, port.Name))
		}
	}
	return fmt.Sprintf("scrape_configs: [{job_name: sluice, scrape_interval: 2s, relabel_configs: [%s], static_configs: [%s]}]", strings.Join(rules, ", "), strings.Join(targets, ", "))
}

func labelName(key string) string { return regexp.MustCompile(`\W`).ReplaceAllString(key, "_") }

func startPrometheus(t *testing.T, config string) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "prometheus.yaml"), []byte(config), 0o644))
	if promtool(t, "", "check", "config", filepath.Join(dir, "prometheus.yaml")); t.Failed() {
		t.FailNow()
	}
	cmd := exec.Command("prometheus", "--config.file", "prometheus.yaml", "--storage.tsdb.path", "data", "--web.listen-address", prometheusAddr, "--log.level", "warn")
	cmd.Dir, cmd.Stderr = dir, t.Output()
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

// hasData returns an error unless a query gives numbers, with the labels that its legend names.
func hasData(query, legend string) error {
	resp, err := http.PostForm("http://"+prometheusAddr+"/api/v1/query", url.Values{"query": {query}})
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	var answer struct {
		Error string
		Data  struct {
			Result []struct {
				Metric map[string]string
				Value  [2]json.RawMessage
			}
		}
	}
	if err := json.NewDecoder(resp.Body).Decode(&answer); err != nil {
		return err
	} else if len(answer.Data.Result) == 0 {
		return fmt.Errorf("no series: %s", answer.Error)
	}
	first := answer.Data.Result[0]
	for _, label := range regexp.MustCompile(`{{(\w+)}}`).FindAllStringSubmatch(legend, -1) {
		if first.Metric[label[1]] == "" {
			return fmt.Errorf("%v lacks the label %s", first.Metric, label[1])
		}
	}
	if string(first.Value[1]) == `"NaN"` {
		return fmt.Errorf("%v is not a number", first.Metric)
	}
	return nil
}

func TestDashboard(t *testing.T) {
	c := cluster.Start(t)
	n := c.AddNode(t, "a", cluster.NodeOptions{OVS: true})
	ovsNetwork().apply(t, c)
	await(t, "the node to be Ready", n.Ready)
	startPrometheus(t, scrapeConfig(t, c))
	await(t, "a scrape", func() error { return hasData("sluice_build_info", "{{node}}") })
	sluicectl(t, c, 0, "density", "--pods", "5", "--image", cluster.WorkloadImage)

	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	data, err := os.ReadFile(cluster.Path("deploy/monitoring/dashboard.json"))
	must(t, err)
	must(t, json.Unmarshal(data, &dashboard))
	for _, v := range dashboard.Templating.List {
		if v.Type == "query" {
			series, label, _ := strings.Cut(strings.TrimSuffix(strings.TrimPrefix(v.Query, "label_values("), ")"), ", ")
			must(t, hasData(series, "{{"+label+"}}"))
		}
	}
	queries := 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			for _, node := range []string{".*", n.Name} {
				query := strings.NewReplacer("$node", node, "$__rate_interval", "5m").Replace(target.Expr)
				await(t, panel.Title+": "+query, func() error { return hasData(query, target.LegendFormat) })
			}
			queries++
		}
	}
	if t.Logf("%d queries have data", queries); queries == 0 {
		t.Error("the dashboard has no query")
	}
}
