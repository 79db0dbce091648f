package sim

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// plot is a line chart whose axes start at 0.
type plot struct {
	title  string
	x, y   axis
	series []series
}

type series struct {
	name   string
	dashed bool
	points [][2]float64
}

func (s series) class(position int) string {
	if s.dashed {
		return "dashed"
	}
	return fmt.Sprintf("s%d", position)
}

type axis struct {
	most  float64
	ticks []tick
}

type tick struct {
	at    float64
	label string
}

// linearAxis puts ticks at round numbers.
func linearAxis(most float64, label func(float64) string) axis {
	a := axis{most: max(most, 1)}
	step := math.Pow(10, math.Floor(math.Log10(a.most/6)))
	for _, factor := range []float64{2, 2.5, 2} {
		if a.most/step > 7 {
			step *= factor
		}
	}
	for i := 0.0; i*step <= a.most*(1+1e-9); i++ {
		at := math.Round(i*step*1000) / 1000
		a.ticks = append(a.ticks, tick{at, label(at)})
	}
	return a
}

// heightAxis has whole numbers, and ends on a tick at or above the highest value.
func heightAxis(highest float64, label func(float64) string) axis {
	step := 1.0
	if highest > 5 {
		step = math.Ceil(linearAxis(highest, label).ticks[1].at)
	}
	a := axis{most: max(1, math.Ceil(highest/step-1e-6)) * step}
	for at := 0.0; at <= a.most; at += step {
		a.ticks = append(a.ticks, tick{at, label(at)})
	}
	return a
}

func (p plot) write(page *strings.Builder) {
	const width, height, left, right, top, bottom = 860.0, 260.0, 52.0, 20.0, 10.0, 26.0
	x := func(value float64) float64 { return left + value/p.x.most*(width-left-right) }
	y := func(value float64) float64 { return height - bottom - value/p.y.most*(height-top-bottom) }
	title := html.EscapeString(p.title)
	fmt.Fprintf(page, `<h2>%s</h2><svg viewBox="0 0 %g %g" role="img" aria-label="%[1]s">`, title, width, height)
	for _, t := range p.y.ticks {
		fmt.Fprintf(page, `<path class="grid" d="M%g %.1fH%g"/><text x="%g" y="%.1f" text-anchor="end">%s</text>`,
			left, y(t.at), width-right, left-8, y(t.at)+4, t.label)
	}
	for _, t := range p.x.ticks {
		fmt.Fprintf(page, `<text x="%.1f" y="%g" text-anchor="middle">%s</text>`, x(t.at), height-6, t.label)
	}
	for i, line := range p.series {
		fmt.Fprintf(page, `<polyline class="%s" points="`, line.class(i))
		for _, point := range line.points {
			fmt.Fprintf(page, "%.1f,%.1f ", x(point[0]), y(point[1]))
		}
		page.WriteString(`"/>`)
	}
	page.WriteString(`</svg><p class="legend">`)
	for i, line := range p.series {
		if line.name != "" {
			fmt.Fprintf(page, `<span><i class="%s"></i>%s</span>`, line.class(i), html.EscapeString(line.name))
		}
	}
	page.WriteString("</p>\n")
}
