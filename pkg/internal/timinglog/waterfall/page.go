// Package waterfall draws a report as one HTML page that needs no other file and no
// script: a bar for each pod's ADD or whole start, and a curve of those that are done.
package waterfall

import (
	_ "embed" // for the page's template
	"html/template"
	"io"

	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
)

// What a browser lays out without delay, and a reader still scrolls through.
const (
	maxBars   = 5000
	maxCharts = 20
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS string
)

// A view is all that a page shows.
type view struct {
	Question, Verdict, Answer, Advice string
	Warnings                          []string
	Limit                             string // says what the charts leave out
	Charts                            []chart
	Tables                            []report.Table
	Notes                             []string
}

func (v view) write(w io.Writer) error {
	page, err := template.New("page").Funcs(template.FuncMap{
		"css":   func() template.CSS { return template.CSS(pageCSS) },
		"text":  console.Text,
		"right": func(t report.Table, column int) bool { return t.Align[column] == 'r' },
	}).Parse(pageHTML)
	if err != nil {
		return err
	}
	return page.Execute(w, v)
}
