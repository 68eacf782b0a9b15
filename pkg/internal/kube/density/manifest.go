package density

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// maxManifest is more than the API server takes for a few objects, in bytes.
const maxManifest = 4 << 20

// A Manifest is a user's own workload.
type Manifest struct {
	Replicas int      // 0 for a Pod
	Skipped  []string // the objects that are not created, such as "Service web"

	name     string
	template *corev1.PodTemplateSpec
	needs    []need
}

// A need is an object that the pods may refer to.
type need struct {
	resource string
	object   interface {
		runtime.Object
		metav1.Object
	}
}

// ReadManifest reads a file of YAML or JSON with one Deployment or Pod, and any ConfigMaps, Secrets
// and ServiceAccounts that it needs. The path "-" is stdin.
func ReadManifest(path string, stdin io.Reader) (*Manifest, error) {
	m := &Manifest{name: "standard input"}
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("--file: %w", err)
		}
		defer func() { _ = f.Close() }() // it is only read
		stdin, m.name = f, filepath.Base(path)
	}
	if err := m.read(stdin); err != nil {
		return nil, fmt.Errorf("%s: %w", m.name, err)
	}
	return m, nil
}

func (m *Manifest) read(r io.Reader) error {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxManifest+1))
	if err != nil {
		return err
	} else if len(text) > maxManifest {
		return fmt.Errorf("it is larger than %d MiB: give only the workload and what it mounts", maxManifest>>20)
	}
	scheme := runtime.NewScheme()
	if err := cmp.Or(corev1.AddToScheme(scheme), appsv1.AddToScheme(scheme)); err != nil {
		return err
	}
	decoder := json.NewSerializerWithOptions(json.DefaultMetaFactory, scheme, scheme, json.SerializerOptions{Yaml: true, Strict: true})
	for documents, number := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text))), 1; ; number++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return m.check()
		}
		if err == nil {
			err = m.add(decoder, document)
		}
		if err != nil {
			return fmt.Errorf("document %d: %w", number, err)
		}
	}
}

func (m *Manifest) add(decoder runtime.Decoder, document []byte) error {
	var head *metav1.PartialObjectMetadata
	if err := yaml.Unmarshal(document, &head); err != nil || head == nil { // or it is only comments
		return err
	}
	object, _, err := decoder.Decode(document, nil, nil)
	if runtime.IsMissingKind(err) || runtime.IsMissingVersion(err) {
		return errors.New("it has no kind, or no apiVersion")
	} else if err != nil && !runtime.IsNotRegisteredError(err) {
		return err
	}
	switch o := object.(type) {
	case *corev1.List:
		for _, item := range o.Items {
			err = cmp.Or(err, m.add(decoder, item.Raw))
		}
		return err
	case *appsv1.Deployment:
		m.Replicas = int(*cmp.Or(o.Spec.Replicas, new(int32(1))))
		return m.setTemplate(o.Spec.Template)
	case *corev1.Pod:
		return m.setTemplate(corev1.PodTemplateSpec{ObjectMeta: o.ObjectMeta, Spec: o.Spec})
	case *corev1.ConfigMap:
		m.needs = append(m.needs, need{"configmaps", o})
	case *corev1.Secret:
		m.needs = append(m.needs, need{"secrets", o})
	case *corev1.ServiceAccount:
		m.needs = append(m.needs, need{"serviceaccounts", o})
	default:
		m.Skipped = append(m.Skipped, head.Kind+" "+head.Name)
	}
	return nil
}

// setTemplate drops what would keep the pods from all going to one node, or a Deployment from having them.
func (m *Manifest) setTemplate(t corev1.PodTemplateSpec) error {
	if m.template != nil {
		return errors.New("it is a second Deployment or Pod: give a file with one")
	}
	t.ObjectMeta = metav1.ObjectMeta{Labels: t.Labels, Annotations: t.Annotations}
	t.Spec.NodeName, t.Spec.NodeSelector, t.Spec.Affinity, t.Spec.TopologySpreadConstraints = "", nil, nil, nil
	t.Spec.RestartPolicy, t.Spec.ActiveDeadlineSeconds, t.Spec.EphemeralContainers = corev1.RestartPolicyAlways, nil, nil
	m.template = &t
	return nil
}

func (m *Manifest) check() error {
	switch {
	case m.template == nil && len(m.Skipped) > 0:
		return fmt.Errorf("it has the %s, and no apps/v1 Deployment or v1 Pod: give one of those", m.Skipped[0])
	case m.template == nil:
		return errors.New("it has no Deployment or Pod")
	case len(m.template.Spec.Containers) == 0:
		return errors.New("its pod has no containers")
	}
	for _, v := range m.template.Spec.Volumes {
		if v.PersistentVolumeClaim != nil {
			return fmt.Errorf("the volume %q is a claim, which the test's own namespace will not have: make it an emptyDir", v.Name)
		}
	}
	return nil
}

// Use has the plan start the manifest's pods.
func (p *Plan) Use(m *Manifest) {
	p.manifest, p.File, p.Image = m, m.name, m.template.Spec.Containers[0].Image
}
