package cni

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/sys/version"
)

// Introduce answers VERSION, and a person who runs the plugin by hand. It
// reports whether the call was one of those.
func Introduce(r *Request, program string, stdout, stderr io.Writer) bool {
	switch r.Command {
	case Version:
		_, _ = fmt.Fprintf(stdout, `{"cniVersion":%q,"supportedVersions":["%s"]}`+"\n", newest(), strings.Join(Versions, `","`))
	case "":
		_, _ = fmt.Fprintf(stderr, "%s %s is a CNI plugin for a container runtime to run; see sluicectl --help\nCNI protocol versions supported: %s\n",
			program, version.String(), strings.Join(Versions, ", "))
	default:
		return false
	}
	return true
}

// Reply prints the result or the error, and returns the exit status.
func Reply(r *Request, stdout io.Writer, result []byte, err error) int {
	status := 0
	if err != nil {
		result, status = errorJSON(r, AsError(err)), 1
	}
	if len(result) == 0 {
		return status
	}
	if _, err := stdout.Write(append(result, '\n')); err != nil {
		return 1
	}
	return status
}

func errorJSON(r *Request, e *Error) []byte {
	reply := struct {
		Version string `json:"cniVersion"`
		Code    uint   `json:"code"`
		Msg     string `json:"msg"`
		Details string `json:"details,omitempty"`
	}{r.Version, e.Code, e.Err.Error(), e.Details}
	if !r.AtLeast(Versions[0]) {
		reply.Version = newest()
	}
	if r.Command == Del && !e.Relayed {
		reply.Msg, reply.Details = reword(reply.Msg), reword(reply.Details)
	}
	out, _ := json.Marshal(reply) // strings and a number always encode
	return out
}

func newest() string { return Versions[len(Versions)-1] }
