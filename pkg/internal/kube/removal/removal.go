// Package removal runs "sluicectl uninstall" on every node of a cluster, each time in a pod that is there only for that.
package removal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-cni/sluice/pkg/internal/kube"
)

// DefaultImage is the one that the manifests name.
const DefaultImage = "localhost/sluice:latest"

// Root is where such a pod has its node's files.
const Root = "/node"

const (
	nodeLimit = 5 * time.Minute // which includes pulling the image
)

// A Plan says what to run.
type Plan struct {
	Image       string
	PullSecrets []string
	Args        []string // of "sluicectl uninstall"
}

// A Node is how it went on one.
type Node struct {
	Name   string `json:"name"`
	Output string `json:"output"`
	Error  string `json:"error,omitempty"`
}

// Run returns an error, and touches no node, while there are agents that would install Sluice again.
func Run(ctx context.Context, s *kube.Session, plan Plan) ([]Node, error) {
	if err := awaitNoAgents(ctx, s); err != nil {
		return nil, err
	}
	var nodes corev1.NodeList
	if err := s.Core.Get().Resource("nodes").Param("labelSelector", corev1.LabelOSStable+"!=windows").Do(ctx).Into(&nodes); err != nil {
		return nil, s.Explain("listing the Nodes", err)
	}
	done := make([]Node, len(nodes.Items))
	var group errgroup.Group
	group.SetLimit(kube.NodesAtOnce)
	for i, node := range nodes.Items {
		group.Go(func() error {
			output, err := onNode(ctx, s, plan, node.Name)
			if done[i] = (Node{Name: node.Name, Output: output}); err != nil {
				done[i].Error = err.Error()
			}
			return nil
		})
	}
	return done, group.Wait()
}

// DeleteSwitches is for when no node has the network any more. The chart leaves their DaemonSet, since pods need it. It reports whether there was one.
func DeleteSwitches(ctx context.Context, s *kube.Session) (bool, error) {
	err := s.Apps.Delete().Namespace(s.AgentNamespace()).Resource("daemonsets").Name("sluice-switch").Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, s.Explain("deleting the DaemonSet sluice-switch", err)
}

func awaitNoAgents(ctx context.Context, s *kube.Session) error {
	var set appsv1.DaemonSet
	err := s.Apps.Get().Namespace(s.AgentNamespace()).Resource("daemonsets").Name("sluice-agent").Do(ctx).Into(&set)
	if err == nil && set.DeletionTimestamp == nil {
		spec := set.Spec.Template.Spec
		return fmt.Errorf("the DaemonSet %s/sluice-agent would install Sluice again. Remove it with \"helm uninstall\" or \"kubectl delete -k\", then run this with\n"+
			"--image %s --conf-dir %s --bin-dir %s", set.Namespace, spec.Containers[0].Image, kube.HostPath(spec, "/etc/cni/net.d"), kube.HostPath(spec, "/opt/cni/bin"))
	} else if err != nil && !apierrors.IsNotFound(err) {
		return s.Explain("looking for the DaemonSet", err)
	}
	// An agent on a node that is down never ends. That node fails by itself.
	for giveUp := time.Now().Add(time.Minute); time.Now().Before(giveUp); time.Sleep(time.Second) {
		if agents, err := s.Agents(ctx, ""); err != nil || len(agents) == 0 {
			return s.Explain("listing the agents", err)
		}
	}
	return nil
}

func onNode(ctx context.Context, s *kube.Session, plan Plan, node string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, nodeLimit)
	defer cancel()
	namespace, pod := s.AgentNamespace(), podFor(plan, node)
	if err := s.Core.Post().Namespace(namespace).Resource("pods").Body(pod).Do(ctx).Into(pod); err != nil {
		return "", s.Explain("creating a pod", err)
	}
	name := pod.Name
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.Patience())
		defer cancel()
		s.Core.Delete().Namespace(namespace).Resource("pods").Name(name).Param("gracePeriodSeconds", "0").Do(ctx)
	}()
	for pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
		if err := cannotStart(pod); err != nil {
			return "", err
		}
		time.Sleep(500 * time.Millisecond)
		if err := s.Core.Get().Namespace(namespace).Resource("pods").Name(name).Do(ctx).Into(pod); errors.Is(err, context.DeadlineExceeded) {
			return "", fmt.Errorf("its pod has not ended after %v: see that the node is up, and run this again", nodeLimit)
		} else if err != nil {
			return "", s.Explain("waiting for its pod", err)
		}
	}
	log, logErr := s.Core.Get().Namespace(namespace).Resource("pods").Name(name).SubResource("log").DoRaw(ctx)
	output := strings.TrimSpace(string(log))
	if logErr != nil {
		output = fmt.Sprintf("Its output cannot be read: %v.", logErr)
	}
	if pod.Status.Phase == corev1.PodFailed {
		return output, errors.New(strings.TrimSpace("the uninstall failed there. " + pod.Status.Message))
	}
	return output, nil
}

func cannotStart(pod *corev1.Pod) error {
	for _, c := range pod.Status.ContainerStatuses {
		if w := c.State.Waiting; w != nil && slices.Contains([]string{"ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}, w.Reason) {
			return fmt.Errorf("it cannot get the image %s (%s): name Sluice's with --image", c.Image, w.Reason)
		}
	}
	return nil
}

// podFor needs no pod network, and runs on a node that is cordoned or not Ready.
func podFor(plan Plan, node string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "sluice-uninstall-"},
		Spec: corev1.PodSpec{
			NodeName: node, HostNetwork: true, HostPID: true, RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false),
			PriorityClassName: "system-node-critical", Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Volumes: []corev1.Volume{{Name: "node", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/"}}}},
			Containers: []corev1.Container{{
				Name: "uninstall", Image: plan.Image, ImagePullPolicy: corev1.PullIfNotPresent,
				Command:         append([]string{"sluicectl", "uninstall", "--root", Root}, plan.Args...),
				SecurityContext: &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0))},
				VolumeMounts:    []corev1.VolumeMount{{Name: "node", MountPath: Root}},
			}},
		},
	}
	for _, name := range plan.PullSecrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	return pod
}
