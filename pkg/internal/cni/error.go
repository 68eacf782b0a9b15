package cni

import (
	"errors"
	"fmt"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
)

// The codes with which STATUS says that no ADD can succeed.
const (
	ErrNotAvailable        uint = 50 // running pods are not affected
	ErrLimitedConnectivity uint = 51 // running pods may be cut off too
)

// An Error is a failure with a CNI error code.
type Error struct {
	Code    uint
	Err     error
	Details string

	// Timeout says that a time limit caused the failure.
	Timeout bool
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

// containerd counts a failed DEL as done when its text holds one of these
// phrases, and so never retries it.
var donePhrases = [][2]string{{"not found", "missing"}, {"no such file or directory", "it does not exist"}}

// ReadsAsDone reports whether containerd could take a DEL's error for success.
func ReadsAsDone(err error) bool { return reword(err.Error()) != err.Error() }

func reword(text string) string {
	for _, phrase := range donePhrases {
		text = strings.ReplaceAll(text, phrase[0], phrase[1])
	}
	return text
}
