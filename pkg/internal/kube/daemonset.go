package kube

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// A DaemonSet is the agent's own. It is safe for concurrent use.
type DaemonSet struct {
	client          *Client
	namespace, name string
	deleted         atomic.Bool
}

// DaemonSet returns the one of that "namespace/name". It sends no request.
func (c *Client) DaemonSet(path string) *DaemonSet {
	namespace, name, _ := strings.Cut(path, "/")
	return &DaemonSet{client: c, namespace: namespace, name: name}
}

// Watch follows it until ctx ends. A removal takes the agent's account and rights too, but a watch that is open stays so.
func (d *DaemonSet) Watch(ctx context.Context) {
	put := func(object any) { d.deleted.Store(object.(*appsv1.DaemonSet).DeletionTimestamp != nil) }
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(d.client.Apps, "daemonsets", d.namespace, fields.OneTermEqualSelector("metadata.name", d.name)),
		ObjectType:    &appsv1.DaemonSet{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: put, UpdateFunc: func(_, object any) { put(object) }, DeleteFunc: func(any) { d.deleted.Store(true) },
		},
	})
	informer.RunWithContext(ctx)
}

// Withdrawn reports whether it will put no further pod on a node, because it is deleted or its nodeSelector or
// affinity no longer matches. [IsRefusal] picks out the errors that may mean the same.
func (d *DaemonSet) Withdrawn(ctx context.Context, nodeName string) (bool, error) {
	var set appsv1.DaemonSet
	var node *corev1.Node
	err := d.client.Apps.Get().Namespace(d.namespace).Resource("daemonsets").Name(d.name).Do(ctx).Into(&set)
	if apierrors.IsNotFound(err) || err != nil && d.deleted.Load() {
		return true, nil
	}
	if err == nil {
		node, err = d.client.Node(ctx, nodeName)
	}
	if err != nil {
		return false, fmt.Errorf("look up DaemonSet %s/%s: %w", d.namespace, d.name, err)
	}
	selected, err := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: set.Spec.Template.Spec}).Match(node)
	return set.DeletionTimestamp != nil || !selected && err == nil, err
}

// IsRefusal reports whether the API server has answered, and has denied the caller or what it asked for.
func IsRefusal(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err)
}

// PodOnNode returns the pod that has a UID.
func (c *Client) PodOnNode(ctx context.Context, nodeName, uid string) (*corev1.Pod, error) {
	var pods corev1.PodList
	err := c.Core.Get().Resource("pods").Param("fieldSelector", "spec.nodeName="+nodeName).Param("resourceVersion", "0").Do(ctx).Into(&pods)
	for i, p := range pods.Items {
		if string(p.UID) == uid {
			return &pods.Items[i], nil
		}
	}
	if err == nil {
		err = fmt.Errorf("the node %s has no pod %s", nodeName, uid)
	}
	return nil, err
}

// HostPath returns the node's folder that a pod mounts at a path, or "".
func HostPath(pod corev1.PodSpec, mountPath string) string {
	for _, c := range pod.Containers {
		for _, m := range c.VolumeMounts {
			for _, v := range pod.Volumes {
				if v.Name == m.Name && v.HostPath != nil && filepath.Clean(m.MountPath) == filepath.Clean(mountPath) {
					return filepath.Join(v.HostPath.Path, m.SubPath)
				}
			}
		}
	}
	return ""
}
