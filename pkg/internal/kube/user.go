package kube

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
)

// A User reaches a cluster as kubectl does, with the same flags and kubeconfig, and so with the caller's own rights.
type User struct {
	config         clientcmd.ClientConfig
	overrides      *clientcmd.ConfigOverrides
	flags          []*pflag.Flag
	agentNamespace string
}

// NewUser adds the flags, but for those whose names the command has taken.
func NewUser(flags *pflag.FlagSet) *User {
	rules, overrides := clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{}
	u := &User{config: clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides), overrides: overrides}
	kubectl, names := pflag.NewFlagSet("", pflag.ContinueOnError), clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	clientcmd.BindOverrideFlags(overrides, kubectl, names)
	kubectl.VisitAll(func(f *pflag.Flag) { f.Hidden = true })
	kubectl.StringVar(&rules.ExplicitPath, "kubeconfig", "", "the kubeconfig `FILE`; kubectl's other flags, such as --context, work too")
	kubectl.StringVar(&u.agentNamespace, "agent-namespace", "kube-system", "the `NAMESPACE` of the sluice-agent pods")
	kubectl.VisitAll(func(f *pflag.Flag) { u.flags = append(u.flags, f) })
	flags.AddFlagSet(kubectl)
	return u
}

// GivenFlag returns the name of one of those flags that is on the command line, or "".
func (u *User) GivenFlag() string {
	for _, f := range u.flags {
		if f.Changed {
			return f.Name
		}
	}
	return ""
}

// A Session is a user's client. It is safe for concurrent use.
type Session struct {
	*Client
	Namespace      string // of the kubeconfig's context, or of --namespace
	Cluster        string // names the server and the context, for messages
	agentNamespace string
	clock          serverClock
}

// Connect sends no request.
func (u *User) Connect() (*Session, error) {
	cfg, err := u.config.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("there is no kubeconfig: pass --kubeconfig, or set KUBECONFIG")
	} else if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	s := &Session{Cluster: cfg.Host, agentNamespace: u.agentNamespace}
	if raw, err := u.config.RawConfig(); err == nil && cmp.Or(u.overrides.CurrentContext, raw.CurrentContext) != "" {
		s.Cluster += fmt.Sprintf(" (context %s)", cmp.Or(u.overrides.CurrentContext, raw.CurrentContext))
	}
	cfg.Wrap(s.clock.observe)
	if s.Namespace, _, err = u.config.Namespace(); err == nil {
		s.Client, err = New(cfg)
	}
	return s, err
}

// AgentNamespace returns that of the agents' pods.
func (s *Session) AgentNamespace() string { return s.agentNamespace }

// Patience is how long a server may stay silent: kubectl's --request-timeout, or half a minute.
func (s *Session) Patience() time.Duration { return cmp.Or(s.config.Timeout, 30*time.Second) }

// Now returns the API server's time, to within a second. Until that has answered, it is this machine's.
func (s *Session) Now() time.Time { return s.clock.now() }

// Explain adds the cluster and the next step to an error of the API server's.
func (s *Session) Explain(doing string, err error) error {
	next := "see that this is the right --context, and that kubectl reaches it"
	switch _, answered := errors.AsType[*apierrors.StatusError](err); {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case apierrors.IsUnauthorized(err):
		next = "log in again, or see that this is the right --context"
	case apierrors.IsForbidden(err):
		next = "ask for that right, or use another --context"
	case answered:
		return fmt.Errorf("%s at %s: %w", doing, s.Cluster, err)
	}
	return fmt.Errorf("%s at %s: %w; %s", doing, s.Cluster, err, next)
}

// The labels of our pods and their DaemonSets.
const (
	AgentLabel  = "app.kubernetes.io/name=sluice"
	SwitchLabel = "app.kubernetes.io/name=sluice-switch"
)

// PodsByNode returns a pod with a label for each node that has one, among those that a field selector picks. Of two it takes the newer.
func (s *Session) PodsByNode(ctx context.Context, label, fields string) (map[string]*corev1.Pod, error) {
	var pods corev1.PodList
	err := s.Core.Get().Namespace(s.agentNamespace).Resource("pods").Param("labelSelector", label).Param("fieldSelector", fields).Do(ctx).Into(&pods)
	byNode := map[string]*corev1.Pod{}
	for i, p := range pods.Items {
		if other := byNode[p.Spec.NodeName]; other == nil || other.DeletionTimestamp != nil || p.DeletionTimestamp == nil && other.CreationTimestamp.Before(&p.CreationTimestamp) {
			byNode[p.Spec.NodeName] = &pods.Items[i]
		}
	}
	return byNode, err
}

// Agents returns the names of the running agents' pods by node: of one node, or with "" of all.
func (s *Session) Agents(ctx context.Context, node string) (map[string]string, error) {
	fields := "status.phase=Running"
	if node != "" {
		fields += ",spec.nodeName=" + node
	}
	pods, err := s.PodsByNode(ctx, AgentLabel, fields)
	names := map[string]string{}
	for node, p := range pods {
		names[node] = p.Name
	}
	return names, err
}

// NoAgent returns the error for a node that [Session.Agents] lacks.
func (s *Session) NoAgent() error {
	return fmt.Errorf("no sluice-agent runs there in the namespace %s; if it has another, pass --agent-namespace", s.agentNamespace)
}

// Ctl runs sluicectl in an agent's pod.
func (s *Session) Ctl(ctx context.Context, agent string, stdout io.Writer, args ...string) error {
	request := s.Core.Post().Namespace(s.agentNamespace).Resource("pods").Name(agent).SubResource("exec").
		Param("container", "agent").Param("stdout", "true").Param("stderr", "true")
	for _, word := range append([]string{"sluicectl"}, args...) {
		request.Param("command", word)
	}
	webSocket, err := remotecommand.NewWebSocketExecutor(s.config, "GET", request.URL().String())
	if err != nil {
		return err
	}
	spdy, err := remotecommand.NewSPDYExecutor(s.config, "POST", request.URL())
	if err != nil {
		return err
	}
	executor, err := remotecommand.NewFallbackExecutor(webSocket, spdy, func(err error) bool { return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err) })
	if err != nil {
		return err
	}
	var stderr bytes.Buffer
	if err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: stdout, Stderr: &stderr}); err != nil && stderr.Len() > 0 {
		said, _, _ := strings.Cut(stderr.String(), "\n")
		return fmt.Errorf("%s (%w)", strings.TrimPrefix(said, "Error: "), err)
	}
	return err
}
