package gateway

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/telemetry"
	"github.com/berth/berth/pkg/events"
)

func TestLoadsAreGivenByModel(t *testing.T) {
	gpu := func(model string, state events.GPUState, load *events.GPULoad) events.GPUStatus {
		return events.GPUStatus{GPU: events.GPU{Model: model}, State: state, Load: load}
	}
	idle := &events.GPULoad{IdleSince: new(time.Now())}
	node := events.NodeStatus{GPUs: []events.GPUStatus{
		gpu("H100", events.GPUUsed, &events.GPULoad{Percent: 90, MemoryUsedMiB: 1}), gpu("H100", events.GPUUsed, idle),
		gpu("H100", events.GPUFree, idle), gpu("H100", events.GPUUsed, nil), gpu("odd \"one\"\n", events.GPUFree, nil),
	}}
	monitor, mux, answer := telemetry.NewMonitor(nil), http.NewServeMux(), httptest.NewRecorder()
	monitor.OnScrape(func(scrape telemetry.Scrape) {
		models := map[string]*modelTotals{}
		measureNode(scrape, &node, models)
		for model, totals := range models {
			totals.report(scrape, model)
		}
	})
	monitor.Routes(mux, func(open http.Handler) http.Handler { return open })
	mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, telemetry.MetricsPath, nil))

	for _, line := range []string{
		`berth_gpu_utilization_ratio{model="H100"} 0.3`, `berth_gpu_memory_used_bytes{model="H100"} 1.048576e+06`,
		`berth_gpus_measured{model="H100"} 3`, `berth_gpus_held_idle{model="H100"} 1`, `berth_gpus_measured{model="odd \"one\"\n"} 0`,
	} {
		if !strings.Contains(answer.Body.String(), line+"\n") {
			t.Errorf("the scrape lacks %s", line)
		}
	}
	if strings.Contains(answer.Body.String(), `berth_gpu_utilization_ratio{model="odd`) {
		t.Error("GPUs without a reading have a load")
	}
}
