// Package console writes text for people: in colour only on a terminal, and
// with other people's text made harmless.
package console

import (
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

// A Style is a colour or weight.
type Style string

// The styles.
const (
	Bold   Style = "1"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
)

// A Writer prints lines and keeps the first error. It is not safe for concurrent use.
type Writer struct {
	// Terminal says that a person is looking, at a screen that can be redrawn.
	Terminal bool

	w      io.Writer
	colour bool
	err    error
}

// New returns a Writer that uses colour if w is a terminal and NO_COLOR is not set.
func New(w io.Writer) *Writer {
	f, ok := w.(*os.File)
	terminal := ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
	return &Writer{w: w, Terminal: terminal, colour: terminal && os.Getenv("NO_COLOR") == ""}
}

// Linef prints one line. Pass other people's text through [Text] first.
func (w *Writer) Linef(format string, args ...any) {
	if w.err == nil {
		_, w.err = fmt.Fprintln(w.w, fmt.Sprintf(format, args...))
	}
}

// Clear empties a terminal's screen.
func (w *Writer) Clear() {
	if w.Terminal && w.err == nil {
		_, w.err = io.WriteString(w.w, "\x1b[H\x1b[2J")
	}
}

// Progress replaces a terminal's last line, and with "" erases it. Elsewhere it prints nothing.
func (w *Writer) Progress(line string) {
	if w.Terminal && w.err == nil {
		_, w.err = io.WriteString(w.w, "\r\x1b[K"+line)
	}
}

// Height returns how many lines fit on a terminal's screen. Anything else has no limit.
func (w *Writer) Height() int {
	if f, ok := w.w.(*os.File); ok {
		if _, height, err := term.GetSize(int(f.Fd())); err == nil && height > 0 {
			return height
		}
	}
	return math.MaxInt
}

// Err returns the first error in writing.
func (w *Writer) Err() error { return w.err }

// Paint returns text in a style, or as it is where there is no colour.
func (w *Writer) Paint(style Style, text string) string {
	if !w.colour {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

// Table prints rows under a header, passing each cell through [Text]. Align has
// a letter for each column: 'l' for left or 'r' for right.
func (w *Writer) Table(align string, header []string, rows [][]string) {
	rows = append([][]string{header}, rows...)
	widths := make([]int, len(align))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(Text(cell)))
		}
	}
	for n, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			width := widths[i]
			if align[i] == 'l' {
				width = -width
			}
			cells[i] = fmt.Sprintf("%*s", width, Text(cell))
		}
		line := strings.TrimRight(strings.Join(cells, "  "), " ")
		if n == 0 {
			line = w.Paint(Bold, line)
		}
		w.Linef("%s", line)
	}
}

// Text spells out whatever in s could steer a terminal or start a new line.
func Text(s string) string {
	var b strings.Builder
	for _, r := range s {
		if strconv.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// Lines is [Text] for text whose line breaks are to stay.
func Lines(s string) string {
	lines := strings.Split(strings.TrimRight(s, "\n"), "\n")
	for i, line := range lines {
		lines[i] = Text(strings.TrimPrefix(line, "\t")) // cobra indents its suggestions
	}
	return strings.Join(lines, "\n")
}
