package kube

import (
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sluice-cni/sluice/pkg/internal/sys/version"
)

// A Client speaks to one API server. It is safe for concurrent use.
type Client struct {
	Core rest.Interface // core/v1
	Apps rest.Interface // apps/v1
}

// Connect returns a client for the cluster in a kubeconfig file, or, with no
// file, for the cluster that this pod runs in. It sends no request.
func Connect(kubeconfig string) (*Client, error) {
	var cfg *rest.Config
	var err error
	if kubeconfig == "" {
		if cfg, err = rest.InClusterConfig(); err != nil {
			return nil, fmt.Errorf("%w; outside a pod, pass --kubeconfig", err)
		}
	} else if cfg, err = clientcmd.BuildConfigFromFlags("", kubeconfig); err != nil {
		return nil, fmt.Errorf("read --kubeconfig: %w", err)
	}
	return New(cfg)
}

// New returns a client for the server that cfg describes.
func New(cfg *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), appsv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	group := func(path string, gv schema.GroupVersion) (rest.Interface, error) {
		c := rest.CopyConfig(cfg)
		c.APIPath, c.GroupVersion = path, &gv
		c.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		c.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
		c.UserAgent = "sluice-agent/" + version.String()
		c.QPS = -1 // Events, the only frequent request, have limits of their own
		return rest.RESTClientFor(c)
	}
	core, err := group("/api", corev1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	apps, err := group("/apis", appsv1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	return &Client{Core: core, Apps: apps}, nil
}
