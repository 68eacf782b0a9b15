package kube

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
)

// A User reaches a cluster as kubectl does, with the same flags and kubeconfig, and so with the caller's own rights.
type User struct {
	config         clientcmd.ClientConfig
	agentNamespace string
}

// NewUser adds the flags.
func NewUser(flags *pflag.FlagSet) *User {
	rules, overrides := clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{}
	u := &User{config: clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)}
	flags.StringVar(&rules.ExplicitPath, "kubeconfig", "", "the kubeconfig `FILE`; kubectl's other flags, such as --context, work too")
	flags.StringVar(&u.agentNamespace, "agent-namespace", "kube-system", "the `NAMESPACE` of the sluice-agent pods")
	kubectl, names := pflag.NewFlagSet("", pflag.ContinueOnError), clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	clientcmd.BindOverrideFlags(overrides, kubectl, names)
	kubectl.VisitAll(func(f *pflag.Flag) { f.Hidden = true })
	flags.AddFlagSet(kubectl)
	return u
}

// A Session is a user's client. It is safe for concurrent use.
type Session struct {
	*Client
	Namespace      string // of the kubeconfig's context, or of --namespace
	agentNamespace string
}

// Connect sends no request.
func (u *User) Connect() (*Session, error) {
	cfg, err := u.config.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("there is no kubeconfig: pass --kubeconfig, or set KUBECONFIG")
	} else if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	s := &Session{agentNamespace: u.agentNamespace}
	if s.Namespace, _, err = u.config.Namespace(); err == nil {
		s.Client, err = New(cfg)
	}
	return s, err
}

// Agents returns the running agents' pods by node: of one node, or with "" of all.
func (s *Session) Agents(ctx context.Context, node string) (map[string]string, error) {
	fields := "status.phase=Running"
	if node != "" {
		fields += ",spec.nodeName=" + node
	}
	var pods corev1.PodList
	err := s.Core.Get().Namespace(s.agentNamespace).Resource("pods").
		Param("labelSelector", "app.kubernetes.io/name=sluice").Param("fieldSelector", fields).Do(ctx).Into(&pods)
	agents := map[string]string{}
	for _, p := range pods.Items {
		if agents[p.Spec.NodeName] == "" || p.DeletionTimestamp == nil {
			agents[p.Spec.NodeName] = p.Name
		}
	}
	return agents, err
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
