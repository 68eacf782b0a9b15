package policy

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// ModeAnnotation is the one by which a namespace has its NetworkPolicies' denials logged, and not enforced.
const ModeAnnotation = "sluice-cni.github.io/policy"

// modeOf returns an error for a value that is neither mode. Policies are then enforced.
func modeOf(ns *corev1.Namespace) (audited bool, err error) {
	switch value := ns.Annotations[ModeAnnotation]; strings.ToLower(strings.TrimSpace(value)) {
	case "audit":
		return true, nil
	case "", "enforce":
		return false, nil
	default:
		return false, fmt.Errorf("the namespace %s has %s: %.40q, so its NetworkPolicies are enforced: write audit, or take the annotation off", ns.Name, ModeAnnotation, value)
	}
}
