package main

import (
	"errors"
	"image/color"
	"path/filepath"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// draw writes the charts for which the report has data.
func (r *report) draw(dir string) (err error) {
	for _, chart := range []struct {
		file, table, load, title string
		column                   column
	}{
		{"throughput.svg", "throughput", "512 callers", "Lock and unlock pairs a second, 512 callers (more is better)", pairs},
		{"latency.svg", "throughput", "1 caller", "Median time to acquire in ms, 1 caller (less is better)", p50},
		{"contention.svg", "contention", "16 clients on one name, 1ms hold", "p99 wait in ms, 16 clients on one name (less is better)", p99},
	} {
		i := slices.IndexFunc(r.Tables, func(t *table) bool { return t.Name == chart.table })
		if i < 0 {
			continue
		}
		if rows := slices.DeleteFunc(slices.Clone(r.Tables[i].Rows), func(r row) bool { return r.Load != chart.load }); len(rows) > 0 {
			err = errors.Join(err, bars(filepath.Join(dir, chart.file), chart.title, rows, chart.column))
		}
	}
	return err
}

func bars(file, title string, rows []row, c column) error {
	plot.DefaultFont.Variant, plotter.DefaultFont.Variant = "Sans", "Sans"
	p := plot.New()
	p.Title.Text, p.Title.Padding = title, 10
	var names []string
	var labels plotter.XYLabels
	slices.Reverse(rows)
	for i, r := range rows {
		value := median(r.values(c))
		bar, err := plotter.NewBarChart(plotter.Values{value}, 16)
		if err != nil {
			return err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, float64(i), 0, color.Gray{Y: 170}
		if r.Contender == ours.name || r.Contender == borrowed.name {
			bar.Color = color.RGBA{R: 200, G: 45, B: 40, A: 255}
		}
		p.Add(bar)
		names = append(names, r.Contender)
		labels.XYs, labels.Labels = append(labels.XYs, plotter.XY{X: value, Y: float64(i)}), append(labels.Labels, number(value))
	}
	values, err := plotter.NewLabels(labels)
	if err != nil {
		return err
	}
	values.Offset.X = 4
	for i := range values.TextStyle {
		values.TextStyle[i].YAlign = draw.YCenter
	}
	p.Add(values)
	p.NominalY(names...)
	p.HideX()
	p.X.Max, p.Y.Padding = p.X.Max*1.2, 16 // room for viewers that lack the font
	p.Y.Min, p.Y.Max = -0.5, float64(len(rows))-0.5
	return p.Save(480, vg.Length(40+24*len(rows)), file)
}
