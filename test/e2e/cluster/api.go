//go:build e2e

package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// api is for what the tests ask often, where kubectl would cost too much CPU.
type api struct{ client *http.Client }

func newAPI(certificate []byte) api {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	return api{&http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: 16}}}
}

func (a api) send(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, server+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	req.Header.Set("Content-Type", "application/json")
	if method == "PATCH" {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	return a.client.Do(req)
}

func (a api) do(method, path string, body []byte, into any) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	resp, err := a.send(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	reply, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode >= http.StatusMultipleChoices {
		return errors.Join(err, fmt.Errorf("%s %s: %s: %.300s", method, path, resp.Status, reply))
	}
	if into == nil {
		return nil
	}
	return json.Unmarshal(reply, into)
}

// Get reads the object or list at an API path.
func Get[T any](c *Cluster, path string) (T, error) {
	var object T
	err := c.api.do("GET", path, nil, &object)
	return object, err
}

// Create posts an object, given as JSON, to an API path.
func (c *Cluster) Create(path, object string) error {
	return c.api.do("POST", path, []byte(object), nil)
}

// Patch merges JSON into the object at an API path.
func (c *Cluster) Patch(path, patch string) error { return c.api.do("PATCH", path, []byte(patch), nil) }

// KubectlCommand prepares kubectl, as the administrator.
func (c *Cluster) KubectlCommand(args ...string) *exec.Cmd {
	return exec.Command("kubectl", append([]string{"--kubeconfig", c.Kubeconfig(), "--cache-dir", c.file("cache")}, args...)...)
}

// TryKubectl runs kubectl with the given standard input, and returns its output.
func (c *Cluster) TryKubectl(stdin string, args ...string) (string, error) {
	cmd := c.KubectlCommand(args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := output(cmd)
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w", strings.Join(args, " "), err)
	}
	return out, err
}

// Kubectl runs kubectl, which must succeed, and returns its output.
func (c *Cluster) Kubectl(t *testing.T, args ...string) string {
	t.Helper()
	out, err := c.TryKubectl("", args...)
	Must(t, err)
	return out
}

// AwaitNamespace waits until pods can be made in a namespace.
func (c *Cluster) AwaitNamespace(t *testing.T, name string) {
	t.Helper()
	Await(t, "the namespace "+name, func() error {
		base := "/api/v1/namespaces/" + name
		return errors.Join(c.api.do("GET", base+"/serviceaccounts/default", nil, nil), c.api.do("GET", base+"/configmaps/kube-root-ca.crt", nil, nil))
	})
}
