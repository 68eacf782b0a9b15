package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// A Query selects core/v1 objects. Namespace is "" for all.
type Query struct{ Resource, Namespace, Fields string }

// List calls f with each page of a list, such as a corev1.PodList, so that a large one is never held whole.
func List[L any, P interface {
	*L
	runtime.Object
	metav1.ListInterface
}](ctx context.Context, s *Session, q Query, f func(P),
) error {
	for token := ""; ; {
		page := P(new(L))
		asking, cancel := context.WithTimeout(ctx, s.Patience())
		err := s.Core.Get().Namespace(q.Namespace).Resource(q.Resource).
			Param("fieldSelector", q.Fields).Param("limit", "500").Param("continue", token).Do(asking).Into(page)
		if cancel(); err != nil {
			return err
		}
		if f(page); page.GetContinue() == "" {
			return nil
		}
		token = page.GetContinue()
	}
}
