package density

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const deployment = `# The shop's front.
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 7
  template:
    spec:
      nodeName: elsewhere
      containers:
        - {name: web, image: localhost/web}
---
apiVersion: v1
kind: Service
metadata: {name: web}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: front}
---
`

func TestAManifestAsPeopleSaveIt(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(deployment)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean": deployment, "CRLF": strings.ReplaceAll(deployment, "\n", "\r\n"), "a byte-order mark": "\ufeff" + deployment, "from PowerShell": utf16,
		"an empty first document": "---\n# nothing\n---\n" + deployment, "no last newline": strings.TrimSuffix(deployment, "\n---\n"),
	} {
		m, err := ReadManifest("-", strings.NewReader(text))
		if err != nil || m.Replicas != 7 || len(m.needs) != 1 || m.template.Spec.NodeName != "" || strings.Join(m.Skipped, ", ") != "Service web, Ingress front" {
			t.Errorf("%s: got %+v, %v", name, m, err)
		}
	}
}

func TestWhatKubectlGetPrintsIsAManifest(t *testing.T) {
	m, err := ReadManifest("-", strings.NewReader(`{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Pod",
		"metadata": {"name": "web-0", "uid": "9be2", "labels": {"app": "web"}}, "spec": {"restartPolicy": "Never", "containers": [{"name": "web"}]}, "status": {"phase": "Running"}}]}`))
	if err != nil || m.Replicas != 0 || m.template.UID != "" || m.template.Labels["app"] != "web" || m.template.Spec.RestartPolicy != "Always" {
		t.Errorf("got %+v, %v", m, err)
	}
}

func TestABadManifestIsRefusedWithItsCause(t *testing.T) {
	for want, text := range map[string]string{
		"no Deployment or Pod":  "",
		"StatefulSet db":        "{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}}",
		"a second Deployment":   deployment + deployment,
		"no kind":               "metadata: {name: web}",
		"no containers":         "{apiVersion: v1, kind: Pod}",
		`unknown field "spec.r`: strings.Replace(deployment, "replicas", "replica", 1),
		"document 2":            strings.Replace(deployment, "  replicas", "\treplicas", 1),
		"make it an emptyDir":   "{apiVersion: v1, kind: Pod, spec: {containers: [{name: db}], volumes: [{name: data, persistentVolumeClaim: {claimName: db}}]}}",
		"larger than 4 MiB":     deployment + strings.Repeat("#", maxManifest),
	} {
		if _, err := ReadManifest("-", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
