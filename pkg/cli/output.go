package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

// reportOutput is where a report goes: as text or JSON to standard output, and as a page to a file.
type reportOutput struct {
	asJSON bool
	html   string
}

func (o *reportOutput) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.asJSON, "json", false, "print JSON")
	cmd.Flags().StringVar(&o.html, "html", "", "also write a self-contained page to `FILE`; with -, print only the page")
}

// check fails now for a page that could not be written after the work.
func (o reportOutput) check() error {
	if o.html == "-" && o.asJSON {
		return usagef("--json and --html - would both go to standard output: name a file for the page")
	}
	if _, err := os.Stat(filepath.Dir(o.html)); o.html != "" && o.html != "-" && err != nil {
		return fmt.Errorf("writing the page: %w", err)
	}
	return nil
}

// write prints the report even if the page cannot be written.
func write[T any](cmd *cobra.Command, o reportOutput, report T, text func(*console.Writer), page func(io.Writer) error) error {
	var pageErr error
	if o.html == "-" {
		return page(cmd.OutOrStdout())
	} else if o.html != "" {
		var html bytes.Buffer
		if pageErr = page(&html); pageErr == nil {
			pageErr = os.WriteFile(o.html, html.Bytes(), 0o644)
		}
	}
	var err error
	if out := console.New(cmd.OutOrStdout()); o.asJSON {
		err = printJSON(cmd, report)
	} else {
		if text(out); o.html != "" && pageErr == nil {
			out.Linef("Wrote %s.", console.Text(o.html))
		}
		err = out.Err()
	}
	if pageErr != nil {
		return fmt.Errorf("writing the page: %w", pageErr)
	}
	return err
}
