// Package version says which release a program was built from.
package version

// release is set by the linker; see the Makefile.
var release = "devel"

// String returns the release, or "devel" for a plain go build.
func String() string { return release }
