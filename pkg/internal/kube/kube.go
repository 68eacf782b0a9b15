package kube

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	policyv1beta1 "sigs.k8s.io/network-policy-api/apis/v1beta1"

	"github.com/sluice-cni/sluice/pkg/internal/sys/version"
)

// A Client speaks to one API server. It is safe for concurrent use.
type Client struct {
	Core       rest.Interface // core/v1
	Apps       rest.Interface // apps/v1
	Networking rest.Interface // networking.k8s.io/v1
	Discovery  rest.Interface // discovery.k8s.io/v1

	clusterPolicies map[string]rest.Interface // by version
	config          *rest.Config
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
	errs := []error{corev1.AddToScheme(scheme), appsv1.AddToScheme(scheme), networkingv1.AddToScheme(scheme), discoveryv1.AddToScheme(scheme)}
	for _, version := range clusterPolicyVersions {
		gv := schema.GroupVersion{Group: policyv1beta1.GroupName, Version: version}
		scheme.AddKnownTypes(gv, &policyv1beta1.ClusterNetworkPolicy{}, &policyv1beta1.ClusterNetworkPolicyList{})
		metav1.AddToGroupVersion(scheme, gv)
	}
	group := func(path string, gv schema.GroupVersion) rest.Interface {
		c := rest.CopyConfig(cfg)
		c.APIPath, c.GroupVersion = path, &gv
		c.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		c.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
		c.UserAgent = filepath.Base(os.Args[0]) + "/" + version.String()
		c.QPS = -1 // Events, the only frequent request, have limits of their own
		client, err := rest.RESTClientFor(c)
		errs = append(errs, err)
		return client
	}
	c := &Client{
		Core: group("/api", corev1.SchemeGroupVersion), Apps: group("/apis", appsv1.SchemeGroupVersion),
		Networking: group("/apis", networkingv1.SchemeGroupVersion), Discovery: group("/apis", discoveryv1.SchemeGroupVersion), config: cfg,
	}
	c.clusterPolicies = map[string]rest.Interface{}
	for _, version := range clusterPolicyVersions {
		c.clusterPolicies[version] = group("/apis", schema.GroupVersion{Group: policyv1beta1.GroupName, Version: version})
	}
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	return c, nil
}
