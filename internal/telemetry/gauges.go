package telemetry

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// Gauge is a figure that is worked out at each scrape, and costs nothing in between.
type Gauge struct {
	Name, Help string
	Labels     []string
}

// Scrape collects the values of gauges.
type Scrape struct{ values map[*Gauge]map[string]float64 }

// labelSeparator is in no label, since those are valid UTF-8.
const labelSeparator = "\xff"

// Add adds to the value that a gauge has for these labels. Adding 0 makes the series exist.
func (s Scrape) Add(gauge *Gauge, value float64, labels ...string) {
	s.series(gauge)[strings.Join(labels, labelSeparator)] += value
}

// Raise makes the value at least this.
func (s Scrape) Raise(gauge *Gauge, value float64, labels ...string) {
	series := s.series(gauge)
	key := strings.Join(labels, labelSeparator)
	series[key] = max(series[key], value)
}

func (s Scrape) series(gauge *Gauge) map[string]float64 {
	if s.values[gauge] == nil {
		s.values[gauge] = map[string]float64{}
	}
	return s.values[gauge]
}

// OnScrape has measure called at each scrape.
func (m *Monitor) OnScrape(measure func(Scrape)) { m.registry.MustRegister(measurer(measure)) }

type measurer func(Scrape)

func (measurer) Describe(chan<- *prometheus.Desc) {}

func (measure measurer) Collect(metrics chan<- prometheus.Metric) {
	scrape := Scrape{map[*Gauge]map[string]float64{}}
	measure(scrape)
	for gauge, series := range scrape.values {
		description := prometheus.NewDesc(gauge.Name, gauge.Help, gauge.Labels, nil)
		for key, value := range series {
			labels := strings.Split(key, labelSeparator)[:len(gauge.Labels)]
			metric, err := prometheus.NewConstMetric(description, prometheus.GaugeValue, value, labels...)
			if err != nil {
				metric = prometheus.NewInvalidMetric(description, err)
			}
			metrics <- metric
		}
	}
}
