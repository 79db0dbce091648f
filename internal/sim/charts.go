package sim

import (
	"fmt"
	"maps"
	"math"
	"slices"
)

func numberText(value float64) string { return fmt.Sprintf("%g", value) }

func percentText(value float64) string { return fmt.Sprintf("%g%%", value) }

// demandPlots also shows the gap to perfect packing by itself, since a good policy's is a few points.
func (r *Result) demandPlots() (allocated, lost plot) {
	reached, gap := series{name: "allocated"}, series{}
	var most, widest float64
	for _, percent := range slices.Sorted(maps.Keys(r.ByDemand)) {
		most = float64(percent)
		missing := max(0, min(100, most)-r.ByDemand[percent])
		reached.points = append(reached.points, [2]float64{most, r.ByDemand[percent]})
		gap.points = append(gap.points, [2]float64{most, missing})
		widest = max(widest, missing)
	}
	ideal := series{
		name:   "perfect packing",
		dashed: true,
		points: [][2]float64{{0, 0}, {min(100, most), min(100, most)}, {most, min(100, most)}},
	}
	x := linearAxis(most, percentText)
	allocated = plot{
		title:  "GPUs allocated, against GPUs asked for so far",
		series: []series{reached, ideal},
		x:      x,
		y:      linearAxis(100, percentText),
	}
	lost = plot{
		title:  "GPUs short of perfect packing, against GPUs asked for so far",
		series: []series{gap},
		x:      x,
		y:      heightAxis(widest, percentText),
	}
	return allocated, lost
}

// timePlots averages the timeline into as many steps as a plot can show.
func (r *Result) timePlots() (allocated, queued plot) {
	const steps = 360
	width := max(r.Seconds, 1) / steps
	var sums [steps][2]float64
	for i, p := range r.timeline {
		from := p.at.Sub(r.timeline[0].at).Seconds()
		to := steps * width
		if i+1 < len(r.timeline) {
			to = r.timeline[i+1].at.Sub(r.timeline[0].at).Seconds()
		}
		for step := int(from / width); step < steps && float64(step)*width < to; step++ {
			part := (min(to, float64(step+1)*width) - max(from, float64(step)*width)) / width
			sums[step][0] += part * p.allocated
			sums[step][1] += part * float64(p.queued)
		}
	}
	unit, suffix := 1.0, "s"
	for _, larger := range []struct {
		seconds float64
		suffix  string
	}{{60, "m"}, {3600, "h"}, {86400, "d"}} {
		if r.Seconds >= 3*larger.seconds {
			unit, suffix = larger.seconds, larger.suffix
		}
	}
	var lines [2]series
	most := 1.0
	for step, sum := range sums {
		for i := range lines {
			lines[i].points = append(lines[i].points, [2]float64{(float64(step) + 0.5) * width / unit, sum[i]})
		}
		most = max(most, sum[1])
	}
	x := linearAxis(steps*width/unit, func(value float64) string { return fmt.Sprintf("%g%s", value, suffix) })
	allocated = plot{title: "GPUs allocated over time", series: lines[:1], x: x, y: linearAxis(100, percentText)}
	queued = plot{title: "Jobs in the queue over time", series: lines[1:], x: x, y: heightAxis(most, numberText)}
	return allocated, queued
}

func (r *Result) waitPlot() plot {
	position := func(seconds float64) float64 { return math.Log10(max(1, seconds)) }
	p := plot{
		title: "Share of jobs that started within a given wait",
		y:     linearAxis(100, percentText),
		x:     axis{most: position(max(60, r.Waits.Max))},
	}
	for _, seconds := range []float64{1, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400, 180 * 86400} {
		if position(seconds) <= p.x.most {
			p.x.ticks = append(p.x.ticks, tick{position(seconds), Span(seconds)})
		}
	}
	for _, group := range r.BySize {
		line := series{name: group.Name}
		for step := range 201 {
			at := p.x.most * float64(step) / 200
			started, _ := slices.BinarySearch(group.sorted, math.Pow(10, at)*(1+1e-9))
			line.points = append(line.points, [2]float64{at, 100 * float64(started) / float64(group.Jobs)})
		}
		p.series = append(p.series, line)
	}
	return p
}
