package cni

import (
	"errors"
	"fmt"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
)

// The codes with which STATUS says that no ADD can succeed.
const (
	ErrNotAvailable        = types.ErrPluginNotAvailable  // running pods are not affected
	ErrLimitedConnectivity = types.ErrLimitedConnectivity // running pods may be cut off too
)

// An Error is a failure with a CNI error code.
type Error struct {
	Code    uint
	Err     error
	Details string

	// Timeout says that a time limit caused the failure.
	Timeout bool
	// Deferred says that nothing is wrong: pacing has sent the call back.
	Deferred bool
	// Relayed says that the words are another plugin's, which [Reply] keeps.
	Relayed bool
}

func (e *Error) Error() string {
	if e.Details == "" {
		return e.Err.Error()
	}
	return e.Err.Error() + "; " + e.Details
}

func (e *Error) Unwrap() error { return e.Err }

// Errorf is [fmt.Errorf] with a CNI error code.
func Errorf(code uint, format string, args ...any) error {
	return &Error{Code: code, Err: fmt.Errorf(format, args...)}
}

// Timeoutf is [Errorf] for a time limit, which is always worth another try.
func Timeoutf(format string, args ...any) error {
	return &Error{Code: types.ErrTryAgainLater, Err: fmt.Errorf(format, args...), Timeout: true}
}

// Deferf is [Errorf] for a call that pacing sends back.
func Deferf(format string, args ...any) error {
	return &Error{Code: types.ErrTryAgainLater, Err: fmt.Errorf(format, args...), Deferred: true}
}

// AsError flattens a non-nil err into one Error: the whole text, with the
// first code in it or else 999.
func AsError(err error) *Error {
	flat := Error{Code: types.ErrInternal, Err: err}
	if coded, ok := errors.AsType[*Error](err); ok {
		flat = *coded
		text, cut := strings.CutSuffix(err.Error(), "; "+coded.Details)
		if !cut {
			flat.Details = ""
		}
		flat.Err = errors.New(text)
	}
	return &flat
}

// containerd counts a failed DEL as done, and so never retries it, when its text
// holds the first of these phrases or, with no namespace, the second.
const (
	notFound   = "not found"
	noSuchFile = "no such file or directory"
)

// ReadsAsDone reports whether containerd would take this DEL's error for success.
func (r *Request) ReadsAsDone(err error) bool {
	return strings.Contains(err.Error(), notFound) || (r.NetNS == "" && strings.Contains(err.Error(), noSuchFile))
}

func reword(text string) string {
	return strings.NewReplacer(notFound, "missing", noSuchFile, "it does not exist").Replace(text)
}
