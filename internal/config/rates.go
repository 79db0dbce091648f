package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/gpumodel"
)

// readRates checks gpu_rates, and returns it with each model spelled as the usage ledger spells it.
func readRates(ps *document.Problems, typed map[string]events.Price) map[string]events.Price {
	if len(typed) == 0 {
		return nil
	}
	rates := map[string]events.Price{}
	spellings := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(typed)) {
		gpu := gpumodel.Identify(gpumodel.SourceUser, name)
		field := document.Child("gpu_rates", name)
		model := gpu.String()
		_, count := jobspec.CountInName(name)
		switch {
		case strings.EqualFold(name, events.AnyModel):
			model = events.AnyModel
		case gpu.Model == "" || jobspec.IsNotAModel(name) ||
			slices.Contains([]string{"default", "other", "others"}, strings.ToLower(name)):
			ps.Add(field, "this names no GPU model; write it like H100, or any for all the others")
		case count > 0 || strings.Contains(name, ":"):
			ps.Add(field, "a rate is for one GPU; write the model without a count, like H100")
		case model == gpumodel.Identify(gpumodel.SourceUser, gpu.Model).String():
			model = gpu.Model
		case strings.HasSuffix(model, "GB"):
			ps.Add(field, "usage counts a model whatever its size; write %s", gpu.Model)
		}
		if other, given := spellings[model]; given && model != "" {
			ps.Add(field, "%s and %s are the same model; keep one", other, name)
		}
		rates[model] = typed[name]
		spellings[model] = name
	}
	return rates
}

// UnknownRates returns a warning for each rate whose GPU model berth does not know. That is no error, since
// the card may be new.
func UnknownRates(rates map[string]events.Price) (warnings []string) {
	for _, model := range slices.Sorted(maps.Keys(rates)) {
		if model != events.AnyModel && !gpumodel.Identify(gpumodel.SourceUser, model).Known {
			warnings = append(warnings,
				"gpu_rates: berth knows no model "+model+", so its rate counts only if berth gpus shows that very name")
		}
	}
	return warnings
}
