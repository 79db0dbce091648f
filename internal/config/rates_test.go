package config_test

import (
	"testing"

	"github.com/berth/berth/internal/document/documenttest"
	"github.com/berth/berth/internal/stack"
)

func TestRatesAreSpelledAsUsageSpellsModels(t *testing.T) {
	settings, err := stack.Kinds.ReadSettings("config.yaml", []byte("gpu_rates: {h100: 2.10, 4090: 0, a100-1g.10gb: 0.2, ANY: 0.8}"))
	const want = `{"A100-1g.10gb":0.2,"H100":2.1,"RTX4090":0,"any":0.8}`
	if got := documenttest.ToJSON(t, settings.GPURates); err != nil || got != want {
		t.Errorf("got  %s, %v\nwant %s", got, err, want)
	}
}

func TestBadRates(t *testing.T) {
	const rates = "gpu_rates:\n  L4: 1\n" + fault + "  "
	documenttest.WantProblems(t, "config.yaml", settingsError, []documenttest.BadInput{
		{fault + "gpu_rates: 2.5", "not a mapping"},
		{rates + "H100: -1", "not a price per hour"},
		{rates + "H100: $2.10", "not a price per hour"},
		{rates + "H100:", "the value is missing"},
		{rates + "H100-80GB: 2", "whatever its size; write H100"},
		{rates + "l4: 2", "L4 and l4 are the same model"},
		{rates + "H100:8: 20", "a rate is for one GPU"},
		{rates + "8xH100: 20", "a rate is for one GPU"},
		{rates + `"*": 1`, "or any for all the others"},
		{rates + "default: 1", "or any for all the others"},
		{rates + "all: 1", "or any for all the others"},
	})
}
