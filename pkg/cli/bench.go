package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/bench"
	"github.com/sluice-cni/sluice/pkg/internal/install"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

const maxBenchPods = 2000

type benchFlags struct {
	settings      bench.Settings
	arms, configs []string
	html          string
	asJSON        bool
}

func newBenchCommand() *cobra.Command {
	var f benchFlags
	var names []string
	var list strings.Builder
	for _, a := range bench.Arms(f.settings) {
		names = append(names, a.Name)
		fmt.Fprintf(&list, "\n  %-17s %s", a.Name, a.About)
	}
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure how fast pods get their network, on throwaway nodes",
		Long: `Measure how fast pods get their network, on throwaway nodes.

Each arm gets a fresh node in namespaces of its own, so the machine's network
is not touched. It needs root, and a machine that is doing nothing else. A pod
counts only if it then passes traffic. The exit status is 1 if any failed.

Arms:` + list.String(),
		Example: `  # The default arms, 100 pods at once
  sudo sluicectl bench

  # Would wrapping this node's own CNI help?
  sudo sluicectl bench --arm sluice --config /etc/cni/net.d/10-mynet.conflist

  # Pods being replaced at 20 a second, as a page with a chart
  sudo sluicectl bench --load churn --rate 20 --html churn.html`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              f.run,
	}
	flags, s := cmd.Flags(), &f.settings
	flags.IntVar(&s.Pods, "pods", 100, "start `N` pods in each round")
	flags.StringVar(&s.Load, "load", bench.Burst, "how pods arrive: `burst`, steady or churn")
	flags.Float64Var(&s.Rate, "rate", 50, "`N` pods a second, for steady and churn")
	flags.StringSliceVar(&f.arms, "arm", bench.DefaultArms, "run the arm with this `NAME`, or all; repeatable")
	flags.StringArrayVar(&f.configs, "config", nil, "also run the network in this `FILE`, bare and wrapped; repeatable")
	flags.StringVar(&s.LogDir, "log-dir", "", "keep the wrapped arms' timing logs in `DIR`")
	flags.StringVar(&f.html, "html", "", "also write a self-contained page to `FILE`")
	f.addCommon(cmd)
	suggest(cmd, "arm", append(names, "all")...)
	suggest(cmd, "load", bench.Burst, bench.Steady, bench.Churn)
	cmd.AddCommand(newTrafficCommand())
	return cmd
}

// addCommon adds the flags that bench traffic has too.
func (f *benchFlags) addCommon(cmd *cobra.Command) {
	flags, s := cmd.Flags(), &f.settings
	flags.IntVar(&s.Rounds, "rounds", 3, "run each arm `N` times, and give the medians")
	flags.StringArrayVar(&s.CNIPath, "cni-path", nil, "look for plugins in `DIR` first, then beside sluicectl, then in "+install.DefaultBinDir+" and "+install.DebianBinDir+"; repeatable")
	flags.StringVar(&s.Datapath, "datapath", ovsconfig.Userspace, "Open vSwitch's datapath: `netdev`, or system for the kernel's")
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	suggest(cmd, "datapath", ovsconfig.Userspace, ovsconfig.Kernel)
}

func (f *benchFlags) checkCommon() error {
	switch s := f.settings; {
	case s.Rounds < 1 || s.Rounds > 1000:
		return usagef("--rounds is %d: use 1 to 1000", s.Rounds)
	case s.Datapath != ovsconfig.Userspace && s.Datapath != ovsconfig.Kernel:
		return usagef("--datapath is %q: use netdev or system", s.Datapath)
	}
	return nil
}

func (f *benchFlags) check(rateGiven bool) error {
	switch s := f.settings; {
	case s.Pods < 1 || s.Pods > maxBenchPods:
		return usagef("--pods is %d: use 1 to %d", s.Pods, maxBenchPods)
	case !slices.Contains([]string{bench.Burst, bench.Steady, bench.Churn}, s.Load):
		return usagef("--load is %q: use burst, steady or churn", s.Load)
	case s.Load == bench.Burst && rateGiven:
		return usagef("a burst has no rate: add --load steady or --load churn")
	case !(s.Rate >= 0.1 && s.Rate <= 1e6):
		return usagef("--rate is %g: use at least 0.1 pods a second", s.Rate)
	}
	return f.checkCommon()
}

func (f *benchFlags) chooseArms() ([]bench.Arm, error) {
	all := bench.Arms(f.settings)
	for _, name := range f.arms {
		if name != "all" && !slices.ContainsFunc(all, func(a bench.Arm) bool { return a.Name == name }) {
			return nil, usagef("there is no arm %q", name)
		}
	}
	arms := slices.DeleteFunc(all, func(a bench.Arm) bool { return !slices.Contains(f.arms, a.Name) && !slices.Contains(f.arms, "all") })
	for _, path := range f.configs {
		pair, err := bench.ConfigArms(path)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(arms, func(a bench.Arm) bool { return a.Name == pair[0].Name || a.Name == pair[1].Name }) {
			return nil, usagef("%s would be a second arm named %q: rename the file", path, pair[0].Name)
		}
		arms = append(arms, pair...)
	}
	if len(arms) == 0 {
		return nil, usagef("there is nothing to run: give --arm or --config")
	}
	return arms, nil
}

// prepare fails now for a folder that the results could not go to later.
func (f *benchFlags) prepare() error {
	s := &f.settings
	own, err := install.OwnDir()
	errs := []error{err}
	for i, dir := range s.CNIPath {
		_, missing := os.Stat(dir)
		s.CNIPath[i], err = filepath.Abs(dir)
		errs = append(errs, missing, err)
	}
	s.CNIPath = append(s.CNIPath, own, install.DefaultBinDir, install.DebianBinDir)
	if s.LogDir != "" {
		errs = append(errs, os.MkdirAll(s.LogDir, 0o755))
	}
	if f.html != "" {
		_, err := os.Stat(filepath.Dir(f.html))
		errs = append(errs, err)
	}
	if s.Load == bench.Burst {
		s.Rate = 0
	}
	return errors.Join(errs...)
}

func (f *benchFlags) run(cmd *cobra.Command, _ []string) error {
	if err := f.check(cmd.Flags().Changed("rate")); err != nil {
		return err
	}
	arms, err := f.chooseArms()
	if err != nil {
		return err
	}
	if err := f.prepare(); err != nil {
		return err
	}
	show, erase := progressTo(cmd.ErrOrStderr(), f.settings.Rounds)
	f.settings.Progress = show
	result, err := bench.Run(cmd.Context(), f.settings, arms)
	if erase(); err != nil {
		return err
	}

	if f.asJSON {
		err = printJSON(cmd, result)
	} else {
		out := console.New(cmd.OutOrStdout())
		result.Write(out)
		err = out.Err()
	}
	if err == nil && f.html != "" {
		var page strings.Builder
		if err = result.WriteHTML(&page); err == nil {
			err = os.WriteFile(f.html, []byte(page.String()), 0o644)
		}
	}
	if err == nil && result.Failures() > 0 {
		return fmt.Errorf("%s failed", console.Count(result.Failures(), "call"))
	}
	return err
}

// progressTo redraws one line on a terminal, and elsewhere prints a line for each node.
func progressTo(w io.Writer, rounds int) (show func(bench.Progress), erase func()) {
	if !console.New(w).Terminal {
		return func(p bench.Progress) {
			if p.Total == 0 {
				_, _ = fmt.Fprintf(w, "Round %d of %d: %s\n", p.Round, rounds, console.Text(p.Arm))
			}
		}, func() {}
	}
	const width, eraseLine = 20, "\r\x1b[K"
	var drawn time.Time
	return func(p bench.Progress) {
		if p.Done > 0 && p.Done < p.Total && time.Since(drawn) < 100*time.Millisecond {
			return
		}
		drawn = time.Now()
		line := fmt.Sprintf("%sRound %d of %d  %.24s  %s", eraseLine, p.Round, rounds, console.Text(p.Arm), p.Step)
		if p.Total > 0 {
			line += fmt.Sprintf(" [%-*s] %d/%d", width, strings.Repeat("#", width*p.Done/p.Total), p.Done, p.Total)
		}
		_, _ = io.WriteString(w, line)
	}, func() { _, _ = io.WriteString(w, eraseLine) }
}
