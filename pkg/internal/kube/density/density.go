// Package density is the density test: it scales a Deployment on one node of a real
// cluster, in a namespace of its own, and times each pod. It does not need Sluice.
package density

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/sluice-cni/sluice/pkg/internal/kube"
)

const deploymentName = "density"

// A Test is one run. It is not safe for concurrent use.
type Test struct {
	Plan
	session *kube.Session
	created bool // the namespace may exist
}

// New checks the plan against the cluster, and fills in what it leaves open. It creates nothing.
func New(ctx context.Context, session *kube.Session, plan Plan) (*Test, error) {
	t := &Test{Plan: plan, session: session}
	return t, t.complete(ctx)
}

// do sends a request, and does not wait for ever.
func (t *Test) do(ctx context.Context, request *rest.Request) rest.Result {
	ctx, cancel := context.WithTimeout(ctx, t.session.Patience())
	defer cancel()
	return request.Do(ctx)
}

func (t *Test) create(ctx context.Context) error {
	s := t.session
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: t.Namespace, Labels: map[string]string{"app.kubernetes.io/managed-by": "sluicectl"}}}
	if t.manifest == nil { // a user's own pods get the cluster's default
		namespace.Labels["pod-security.kubernetes.io/enforce"] = "baseline" // so that an image may run as root
	}
	// Were this request cut short, the namespace could appear after the attempt to remove it.
	err := t.do(context.WithoutCancel(ctx), s.Core.Post().Resource("namespaces").Body(namespace)).Error()
	refused := apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsInvalid(err) || apierrors.IsAlreadyExists(err)
	if t.created = !refused; err != nil {
		return s.Explain("creating the namespace "+t.Namespace, err)
	}
	// Until the namespace has these two, its pods are refused or cannot mount their tokens.
	for resource, name := range map[string]string{"serviceaccounts": "default", "configmaps": "kube-root-ca.crt"} {
		_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, s.Patience(), true, func(ctx context.Context) (bool, error) {
			return !apierrors.IsNotFound(s.Core.Get().Namespace(t.Namespace).Resource(resource).Name(name).Do(ctx).Error()), nil
		}) // if one never comes, the pods say so
	}
	if err := t.createNeeds(ctx); err != nil {
		return err
	}
	return s.Explain("creating the Deployment", t.do(ctx, s.Apps.Post().Namespace(t.Namespace).Resource("deployments").Body(t.deployment())).Error())
}

func (t *Test) createNeeds(ctx context.Context) error {
	if t.manifest == nil {
		return nil
	}
	for _, n := range t.manifest.needs {
		n.object.SetNamespace(t.Namespace)
		n.object.SetResourceVersion("")
		n.object.SetOwnerReferences(nil)
		err := t.do(ctx, t.session.Core.Post().Namespace(t.Namespace).Resource(n.resource).Body(n.object)).Error()
		if err != nil && !apierrors.IsAlreadyExists(err) { // as the default account does
			return t.session.Explain("creating "+n.resource+"/"+n.object.GetName(), err)
		}
	}
	return nil
}

// deployment has no replicas yet. Its pods go through the scheduler, as real ones do.
func (t *Test) deployment() *appsv1.Deployment {
	pod := corev1.PodTemplateSpec{Spec: corev1.PodSpec{
		Containers:                    []corev1.Container{{Name: "main", Image: t.Image, Args: t.Args, ImagePullPolicy: corev1.PullIfNotPresent}},
		TerminationGracePeriodSeconds: new(int64(5)),
	}}
	if t.manifest != nil {
		pod = *t.manifest.template.DeepCopy()
	}
	if delete(pod.Labels, appsv1.DefaultDeploymentUniqueLabelKey); len(pod.Labels) == 0 { // a pod that was exported has that
		pod.Labels = map[string]string{"app": deploymentName}
	}
	onNode := corev1.NodeSelectorRequirement{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{t.Node}}
	pod.Spec.Tolerations = append(pod.Spec.Tolerations, t.tolerations...)
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{onNode}}},
	}}}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: deploymentName},
		Spec:       appsv1.DeploymentSpec{Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: pod},
	}
}

func (t *Test) scale(ctx context.Context) error {
	patch := t.session.Apps.Patch(types.MergePatchType).Namespace(t.Namespace).Resource("deployments").Name(deploymentName)
	return t.session.Explain("scaling the Deployment", t.do(ctx, patch.Body(fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, t.Pods))).Error())
}

// refusal returns why the Deployment cannot create pods, if it cannot.
func (t *Test) refusal(ctx context.Context) error {
	var d appsv1.Deployment
	err := t.do(ctx, t.session.Apps.Get().Namespace(t.Namespace).Resource("deployments").Name(deploymentName)).Into(&d)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("something has deleted the Deployment in %s: run the test again", t.Namespace)
	}
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
			return fmt.Errorf("the cluster refuses the pods: %s; change the pods to suit, or lift that rule", c.Message)
		}
	}
	return nil
}

// Remove has the cluster delete all that the test created, even if ctx has ended.
func (t *Test) Remove(ctx context.Context) error {
	if !t.created {
		return nil
	}
	err := t.do(context.WithoutCancel(ctx), t.session.Core.Delete().Resource("namespaces").Name(t.Namespace)).Error()
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) { // it is gone, or going
		return fmt.Errorf("the test's pods may be left, so run kubectl delete namespace %s: %w", t.Namespace, err)
	}
	return nil
}

// AwaitRemoval returns once the namespace is gone.
func (t *Test) AwaitRemoval(ctx context.Context, limit time.Duration) error {
	err := wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, limit, true, func(ctx context.Context) (bool, error) {
		err := t.do(ctx, t.session.Core.Get().Resource("namespaces").Name(t.Namespace)).Error()
		if apierrors.IsForbidden(err) {
			return false, err
		}
		return apierrors.IsNotFound(err), nil
	})
	if apierrors.IsForbidden(err) {
		return t.session.Explain("the namespace is deleted; seeing that it is gone", err)
	}
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("the namespace %s is deleted, but not seen to be gone after %v: see kubectl describe namespace %[1]s", t.Namespace, limit)
	}
	return err
}

// Created reports whether the test may have created anything.
func (t *Test) Created() bool { return t.created }
