package events

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/support/json"
)

// WholeGPU is one whole device in thousandths.
const WholeGPU = 1000

// GPUChoice is one acceptable set of GPUs for a node. As text it is 2, H100, H100:8,
// 0.25, T4:0.5 or shared. The zero value asks for no GPU.
type GPUChoice struct {
	// Model is a name that gpumodel reads, such as H100, A100-80GB or A100-1g.10gb.
	// Empty means any one model.
	Model string
	// Count is the number of whole devices.
	Count int
	// Milli, instead of Count, is a share of one card in thousandths.
	Milli int
	// Shared, instead of either, is the smallest share of a card that gives min_vram.
	Shared bool
}

const sharedWord = "shared"

// Devices is the number of devices that the choice touches.
func (c GPUChoice) Devices() int {
	if c.Shared || c.Milli > 0 {
		return 1
	}
	return c.Count
}

// String gives the choice as it is typed in a spec.
func (c GPUChoice) String() string {
	amount := strconv.Itoa(c.Count)
	if c.Shared {
		amount = sharedWord
	} else if c.Milli > 0 {
		amount = formatDecimal(int64(c.Milli), WholeGPU)
	}
	if c.Model == "" {
		return amount
	}
	return c.Model + ":" + amount
}

// MarshalText implements encoding.TextMarshaler.
func (c GPUChoice) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. It reads the form alone, never the
// catalogue, so that a stored spec still opens after the catalogue has grown.
func (c *GPUChoice) UnmarshalText(text []byte) error {
	typed := strings.TrimSpace(string(text))
	model, amount, named := strings.Cut(typed, ":")
	model = strings.TrimSpace(model)
	amount = strings.TrimSpace(amount)
	switch {
	case typed == "" || (named && model == ""):
		return fmt.Errorf("%q names no GPU; write it like 2, H100 or H100:8", typed)
	case strings.ContainsAny(typed, ",|"):
		return fmt.Errorf(
			"%q is neither one model nor one number; write alternatives like [H100:8, H200:8], and a share like 0.5",
			typed)
	case !named && (strings.Trim(typed, "+-.0123456789") == "" || strings.EqualFold(typed, sharedWord)):
		model, amount = "", typed
	case !named:
		amount = "1"
	}
	*c = GPUChoice{Model: model}
	if strings.EqualFold(amount, sharedWord) {
		c.Shared = true
		return nil
	}
	milli, err := parseDecimal(amount, WholeGPU, "a number of GPUs; write it like 2, H100:8 or T4:0.5")
	switch {
	case err != nil:
		return err
	case milli < WholeGPU:
		c.Milli = int(milli)
	case milli%WholeGPU != 0:
		return fmt.Errorf("%s is neither a whole number of GPUs nor a share of one; write %d", amount, milli/WholeGPU+1)
	default:
		c.Count = int(milli / WholeGPU)
	}
	return nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *GPUChoice) UnmarshalJSON(data []byte) error { return unmarshalScalar(data, c) }

// GPUChoices are alternatives: any one will do, and their order only breaks ties.
type GPUChoices []GPUChoice

// String gives the choices for people to read.
func (g GPUChoices) String() string {
	texts := make([]string, len(g))
	for i, choice := range g {
		texts[i] = choice.String()
	}
	return strings.Join(texts, " or ")
}

// MarshalJSON writes a lone choice without a list around it.
func (g GPUChoices) MarshalJSON() ([]byte, error) {
	if len(g) == 1 {
		return json.Marshal(g[0])
	}
	return json.Marshal([]GPUChoice(g))
}

// UnmarshalJSON reads one choice or a list of them.
func (g *GPUChoices) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("[")) || bytes.Equal(data, []byte("null")) {
		return json.Unmarshal(data, (*[]GPUChoice)(g))
	}
	*g = make(GPUChoices, 1)
	return (*g)[0].UnmarshalJSON(data)
}
