package report

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/timing"
)

// maxCauses bounds the memory that errors of ever new wording can take. Later
// ones are told apart only by their code.
const maxCauses = 1000

// A Failure counts the calls that failed for one cause.
type Failure struct {
	Command string         `json:"command"`
	Outcome timing.Outcome `json:"outcome"`
	Code    uint           `json:"code"`
	Count   int            `json:"count"`

	// The latest of those calls.
	Error string    `json:"error"`
	Pod   string    `json:"pod"`
	Time  time.Time `json:"time"`
}

type cause struct {
	command string
	outcome timing.Outcome
	code    uint
	wording string
}

type failures map[cause]*Failure

func (fs failures) add(r *timing.Record) {
	key := cause{r.Command, r.Outcome, r.Code, wording(r)}
	if fs[key] == nil && len(fs) >= maxCauses {
		key.wording = ""
	}
	f := fs[key]
	if f == nil {
		f = &Failure{Command: r.Command, Outcome: r.Outcome, Code: r.Code}
		fs[key] = f
	}
	if f.Count++; !r.Time.Before(f.Time) {
		f.Error, f.Pod, f.Time = r.Error, Pod(r), r.Time.UTC()
	}
}

// wording returns an error without what differs from pod to pod: the pod's
// names, and words with a digit, which are addresses, IDs, times and links.
func wording(r *timing.Record) string {
	var kept strings.Builder
	kept.Grow(len(r.Error))
	for word := range strings.FieldsFuncSeq(r.Error, separates) {
		word = strings.TrimRight(word, ".:")
		if word != r.PodName && word != r.PodNamespace && word != r.ContainerID && !strings.ContainsAny(word, "0123456789") {
			kept.WriteString(word)
			kept.WriteByte(' ')
		}
	}
	return kept.String()
}

func separates(r rune) bool {
	switch r {
	case ' ', '\t', '\n', '"', '\'', '/', '=', ',', ';', '(', ')', '[', ']':
		return true
	}
	return false
}

func (fs failures) list() []Failure {
	list := make([]Failure, 0, len(fs))
	for _, f := range fs {
		list = append(list, *f)
	}
	slices.SortFunc(list, func(a, b Failure) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), b.Time.Compare(a.Time), cmp.Compare(a.Error, b.Error))
	})
	return list
}
