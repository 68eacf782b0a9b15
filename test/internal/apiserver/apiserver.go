// Package apiserver plays as much of the Kubernetes API as the agent uses: it lists and
// watches whatever a test puts in it, and takes Events and a Node's annotations. test/e2e has the real one.
package apiserver

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

// An Object is a Pod, Namespace, Node, NetworkPolicy or ClusterNetworkPolicy.
type Object interface {
	metav1.Object
	runtime.Object
}

const policyGroup = "policy.networking.k8s.io"

var kinds = map[string]schema.GroupVersionKind{
	"pods": {Version: "v1", Kind: "Pod"}, "namespaces": {Version: "v1", Kind: "Namespace"}, "nodes": {Version: "v1", Kind: "Node"},
	"networkpolicies":        {Group: "networking.k8s.io", Version: "v1", Kind: "NetworkPolicy"},
	"clusternetworkpolicies": {Group: policyGroup, Version: "v1beta1", Kind: "ClusterNetworkPolicy"},
}

// A change's resource version is its place in the log, from 1.
type change struct {
	Type          watch.EventType `json:"type"`
	Object        json.RawMessage `json:"object"`
	resource, key string
}

// A Server is an http.Handler. It is safe for concurrent use.
type Server struct {
	mu      sync.Mutex
	changed *sync.Cond
	log     []change
	refusal int
	events  []string
}

// New returns an empty server.
func New() *Server {
	s := &Server{}
	s.changed = sync.NewCond(&s.mu)
	return s
}

// Put adds an object or replaces it.
func (s *Server) Put(resource string, o Object) { s.append(watch.Modified, resource, o) }

// Delete removes an object.
func (s *Server) Delete(resource string, o Object) { s.append(watch.Deleted, resource, o) }

func (s *Server) append(what watch.EventType, resource string, o Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o.SetResourceVersion(strconv.Itoa(len(s.log) + 1))
	o.GetObjectKind().SetGroupVersionKind(kinds[resource])
	data, _ := json.Marshal(o) // API types always encode
	s.log = append(s.log, change{what, data, resource, o.GetNamespace() + "/" + o.GetName()})
	s.changed.Broadcast()
}

// Refuse ends all watches, and answers every request with an HTTP status until it is given 0.
func (s *Server) Refuse(status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusal = status
	s.changed.Broadcast()
}

// Events returns the bodies of those that were posted.
func (s *Server) Events() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.events)
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	resource, query := path.Base(r.URL.Path), r.URL.Query()
	w.Header().Set("Content-Type", "application/json")
	if r.Method == http.MethodPatch {
		s.patchNode(w, resource, body)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	apiVersion, kind := kinds[resource].ToAPIVersionAndKind()
	switch {
	case s.refusal != 0:
		w.WriteHeader(s.refusal)
	case resource == policyGroup && !slices.ContainsFunc(s.log, func(c change) bool { return c.resource == "clusternetworkpolicies" }):
		w.WriteHeader(http.StatusNotFound) // the CRD comes with the first of them
	case resource == policyGroup:
		_, _ = io.WriteString(w, `{"versions": [{"version": "v1alpha1"}, {"version": "v1beta1"}]}`)
	case resource == "events":
		s.events = append(s.events, string(body))
		_, _ = w.Write(body)
	case query.Get("watch") != "true":
		items, _ := json.Marshal(s.present(resource))
		_, _ = fmt.Fprintf(w, `{"apiVersion": %q, "kind": "%sList", "metadata": {"resourceVersion": "%d"}, "items": %s}`, apiVersion, kind, len(s.log), items)
	case query.Get("sendInitialEvents") == "true":
		for _, object := range s.present(resource) {
			_ = json.NewEncoder(w).Encode(change{Type: watch.Added, Object: object})
		}
		_, _ = fmt.Fprintf(w, `{"type": "BOOKMARK", "object": {"apiVersion": %q, "kind": %q, "metadata": {"resourceVersion": "%d", "annotations": {%q: "true"}}}}`+"\n",
			apiVersion, kind, len(s.log), metav1.InitialEventsAnnotationKey)
		s.watch(r.Context(), w, resource, len(s.log))
	default:
		from, _ := strconv.Atoi(query.Get("resourceVersion"))
		s.watch(r.Context(), w, resource, from)
	}
}

// patchNode takes a merge patch, which for annotations is the same as decoding over the object.
func (s *Server) patchNode(w http.ResponseWriter, name string, patch []byte) {
	s.mu.Lock()
	nodes := s.present("nodes")
	s.mu.Unlock()
	for _, data := range nodes {
		if node := new(corev1.Node); json.Unmarshal(data, node) == nil && node.Name == name && json.Unmarshal(patch, node) == nil {
			s.Put("nodes", node)
			_ = json.NewEncoder(w).Encode(node)
			return
		}
	}
	w.WriteHeader(http.StatusNotFound)
}

func (s *Server) present(resource string) []json.RawMessage {
	objects := map[string]json.RawMessage{}
	for _, c := range s.log {
		if c.resource == resource && c.Type == watch.Deleted {
			delete(objects, c.key)
		} else if c.resource == resource {
			objects[c.key] = c.Object
		}
	}
	return slices.Collect(maps.Values(objects))
}

func (s *Server) watch(ctx context.Context, w http.ResponseWriter, resource string, seen int) {
	defer context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.changed.Broadcast()
	})()
	for ; ctx.Err() == nil && s.refusal == 0; s.changed.Wait() {
		for ; seen < len(s.log); seen++ {
			if c := s.log[seen]; c.resource == resource {
				_ = json.NewEncoder(w).Encode(c)
			}
		}
		_ = http.NewResponseController(w).Flush()
	}
}
