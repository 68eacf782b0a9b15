// Package digest turns names into the fixed-size keys that Sluice uses for
// locks, devices and flow cookies. The keys are stored, so the function must
// never change.
package digest

import "hash/fnv"

// Of returns a well-mixed key for a sequence of strings. It is not cryptographic.
func Of(parts ...string) uint64 {
	h := fnv.New64a()
	for _, p := range parts {
		_, _ = h.Write([]byte(p))
		_, _ = h.Write([]byte{0})
	}
	// Callers keep only some of the bits, and FNV alone spreads a change in the
	// last bytes poorly.
	x := h.Sum64()
	x = (x ^ x>>32) * 0x9e3779b97f4a7c15
	return x ^ x>>29
}
