package conflist

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"unicode/utf8"
)

// ErrIncomplete is the cause in a [DamagedError] for a file that ends early.
// Some networks rewrite their config in place, so it may be whole in a moment.
var ErrIncomplete = errors.New("it ends early, as if half-written")

var (
	errNoPlugins    = errors.New(`it has no "plugins", which a .conflist needs (a single plugin goes in a .conf)`)
	errListInSingle = errors.New(`it has "plugins", which runtimes read only from a name that ends in .conflist`)
)

// A DamagedError says why runtimes cannot use a config.
type DamagedError struct {
	Path string
	Line int // 0 if the fault is not on one line
	Err  error
}

func (e *DamagedError) Error() string {
	where, advice := e.Path, "runtimes cannot use this file; correct it, or move it out of the folder"
	if e.Line > 0 {
		where = fmt.Sprintf("%s, line %d", e.Path, e.Line)
	}
	if errors.Is(e.Err, ErrIncomplete) {
		advice = "try again once its network has finished writing it, or restore it"
	}
	return fmt.Sprintf("%s: %v: %s", where, e.Err, advice)
}

func (e *DamagedError) Unwrap() error { return e.Err }

// damaged blames path, unless err already names a file.
func damaged(path string, err error) error {
	_, named := errors.AsType[*DamagedError](err)
	if _, unreadable := errors.AsType[*fs.PathError](err); named || unreadable {
		return err
	}
	return &DamagedError{Path: path, Err: err}
}

// CheckSyntax says what keeps data from being one JSON object, and on which line
// if the fault is on one. It is as strict as the runtimes.
func CheckSyntax(data []byte) (line int, err error) {
	fault := func(offset int, err error) (int, error) { return 1 + bytes.Count(data[:offset], []byte("\n")), err }
	var value json.RawMessage
	if err := json.NewDecoder(bytes.NewReader(data)).Decode(&value); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fault(len(trimEnd(data)), ErrIncomplete)
	}
	syntax, bad := errors.AsType[*json.SyntaxError](json.Unmarshal(data, &value))
	if !bad {
		if value[0] != '{' {
			return 0, errors.New("it is not a JSON object")
		}
		return 0, nil
	}
	at := max(0, int(syntax.Offset)-1)
	before := trimEnd(data[:at])
	switch c := data[at]; {
	case at == 0 && c >= utf8.RuneSelf:
		return fault(at, errors.New("it starts with a byte-order mark or other text that is not JSON (save it as UTF-8 without a BOM)"))
	case c == '/' || c == '#':
		return fault(at, errors.New("a comment, which JSON does not have"))
	case c >= utf8.RuneSelf:
		r, _ := utf8.DecodeRune(data[at:])
		return fault(at, fmt.Errorf("the character %#U is not JSON", r))
	case (c == '}' || c == ']') && bytes.HasSuffix(before, []byte(",")):
		return fault(len(before), fmt.Errorf("a stray comma before the closing %c", c))
	default:
		return fault(at, syntax)
	}
}

func trimEnd(data []byte) []byte { return bytes.TrimRight(data, " \t\r\n") }
