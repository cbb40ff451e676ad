package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/redlock/redlock/internal/testbed"
)

// A report is everything that a run measured. It is also the format of results.json.
type report struct {
	Machine, Redis, Etcd string
	Repeats              int
	Tables               []*table
	Timings              []timing
	Holding              *holding
}

type table struct {
	Name, Title string
	Rows        []row
	Notes       []string
	columns     []column
}

type row struct {
	Load, Contender string
	Samples         []sample
}

type column struct {
	title string
	of    func(sample) float64
}

var (
	pairs      = column{"pairs/s", func(s sample) float64 { return s.Pairs }}
	p50        = column{"p50 ms", func(s sample) float64 { return s.P50 }}
	p99        = column{"p99 ms", func(s sample) float64 { return s.P99 }}
	p999       = column{"p99.9 ms", func(s sample) float64 { return s.P999 }}
	healthyP99 = column{"p99 ms before", func(s sample) float64 { return s.HealthyP99 }}
	allocs     = column{"allocs/pair", func(s sample) float64 { return s.Allocs }}
	nodeCPU    = column{"node µs/pair", func(s sample) float64 { return s.NodeCPU }}
	heap       = column{"memory growth MB", func(s sample) float64 { return s.HeapMB }}
	unevenness = column{"largest/smallest share", func(s sample) float64 { return s.Unevenness }}
	inUse      = column{"slots in use %", func(s sample) float64 { return s.InUse }}
	peakMemory = column{"peak MB", func(s sample) float64 { return s.PeakMB }}
	locksLost  = column{"held locks lost", func(s sample) float64 { return s.Lost }}
	firstRound = column{"first round %", func(s sample) float64 { return s.FirstRound }}
)

func (r row) values(c column) (values []float64) {
	for _, s := range r.Samples {
		values = append(values, c.of(s))
	}
	return values
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

func newReport(s settings) *report {
	r := &report{Repeats: s.repeats, Redis: "as given", Etcd: etcdVersion()}
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	model := ""
	if m := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(cpuinfo); m != nil {
		model = " of " + string(m[1])
	}
	r.Machine = fmt.Sprintf("%d cores%s, %s/%s, %s", runtime.NumCPU(), model, runtime.GOOS, runtime.GOARCH, runtime.Version())
	if binary, err := testbed.Binary(); err == nil && s.nodes == nil {
		out, _ := exec.Command(binary, "--version").Output()
		r.Redis, _, _ = strings.Cut(strings.Replace(string(out), " server v=", " ", 1), " sha=")
	}
	return r
}

// number shows about three digits.
func number(v float64) string {
	format := "%.0f"
	switch {
	case v == float64(int64(v)):
	case v < 1:
		format = "%.3f"
	case v < 10:
		format = "%.2f"
	case v < 100:
		format = "%.1f"
	}
	return message.NewPrinter(language.English).Sprintf(format, v)
}

// spread shows the median, and how far the extremes are from it.
func spread(values []float64) string {
	mid := median(values)
	if mid == 0 {
		return "0"
	}
	return fmt.Sprintf("%s ±%.0f%%", number(mid), 50*(slices.Max(values)-slices.Min(values))/mid)
}

func (t *table) lines() [][]string {
	head := []string{"", "contender"}
	for _, c := range t.columns {
		head = append(head, c.title)
	}
	lines := [][]string{append(head, "errors")}
	for _, r := range t.Rows {
		line := []string{r.Load, r.Contender}
		for _, c := range t.columns {
			switch values := r.values(c); {
			case c.title == pairs.title || c.title == p99.title:
				line = append(line, spread(values))
			case c.title == nodeCPU.title && median(values) == 0:
				line = append(line, "")
			default:
				line = append(line, number(median(values)))
			}
		}
		var failed, stuck int64
		for _, s := range r.Samples {
			failed, stuck = failed+s.Errors, stuck+s.Hung
		}
		errors := number(float64(failed))
		if stuck > 0 {
			errors += fmt.Sprintf(", and %d calls timed out", stuck)
		}
		lines = append(lines, append(line, errors))
	}
	return lines
}

// writeTable writes Markdown that also lines up in a terminal.
func writeTable(out *strings.Builder, title string, lines [][]string) {
	fmt.Fprintf(out, "\n### %s\n\n", title)
	widths, rule := make([]int, len(lines[0])), make([]string, len(lines[0]))
	for i := range widths {
		for _, line := range lines {
			widths[i] = max(widths[i], len([]rune(line[i])), 3)
		}
		rule[i] = strings.Repeat("-", widths[i])
	}
	for _, line := range slices.Insert(lines, 1, rule) {
		for i, cell := range line {
			fmt.Fprintf(out, "| %-*s ", widths[i], cell)
		}
		out.WriteString("|\n")
	}
}

func (r *report) markdown() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s. Nodes: %s.", r.Machine, r.Redis)
	if r.Etcd != "" {
		fmt.Fprintf(&out, " etcd %s.", r.Etcd)
	}
	fmt.Fprintf(&out, "\nMedians of %d; ± is half their range. Times are to acquire. Errors are totals.\n", r.Repeats)
	for _, t := range r.Tables {
		writeTable(&out, t.Title, t.lines())
		for i, note := range t.Notes {
			if i == 0 {
				out.WriteString("\n")
			}
			fmt.Fprintf(&out, "- %s\n", note)
		}
	}
	if len(r.Timings) > 0 {
		lines := [][]string{{"job", "ms", "µs each", "KB allocated each"}}
		for _, t := range r.Timings {
			line := []string{t.Title, number(median(t.Millis)), "", ""}
			if n := float64(t.Size); n > 0 {
				line[2], line[3] = number(1000*median(t.Millis)/n), number(median(t.Kilobytes)/n)
			}
			lines = append(lines, line)
		}
		writeTable(&out, "Each feature as its job grows", lines)
	}
	if h := r.Holding; h != nil {
		writeTable(&out, "Many locks held by one client", [][]string{
			{"locks", "seconds", "lost", "renewals each", "heap bytes each"},
			{number(float64(h.Locks)), number(h.Seconds), number(float64(h.Lost)), number(h.RenewalsPerLock), number(h.HeapBytes)},
		})
	}
	return out.String()
}

func (r *report) write(dir string) error {
	text := r.markdown()
	fmt.Print(text)
	data, err := json.MarshalIndent(r, "", " ")
	if err = errors.Join(err, os.MkdirAll(dir, 0o750)); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "results.md"), []byte(text), 0o600),
		os.WriteFile(filepath.Join(dir, "results.json"), data, 0o600),
		r.draw(dir))
}
