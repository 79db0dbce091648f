package events

import (
	"fmt"
	"strconv"
	"strings"
)

// Processes is how many times a command starts on each worker's node. Zero means once, and without ranks.
type Processes int

// PerGPU starts one process for each GPU of a node, and at least one. As text it is per-gpu.
const PerGPU Processes = -1

// MarshalJSON writes per-gpu or a number.
func (p Processes) MarshalJSON() ([]byte, error) {
	if p == PerGPU {
		return []byte(`"per-gpu"`), nil
	}
	return []byte(strconv.Itoa(int(p))), nil
}

// UnmarshalText reads per-gpu or a number.
func (p *Processes) UnmarshalText(text []byte) error {
	typed := strings.TrimSpace(string(text))
	if strings.EqualFold(typed, "per-gpu") {
		*p = PerGPU
		return nil
	}
	// Many languages write every JSON number with a point.
	count, err := strconv.ParseInt(strings.TrimSuffix(typed, ".0"), 10, 32)
	if err != nil || count < 1 {
		return fmt.Errorf("%q is not a number of processes; write per-gpu, or 1 or more", text)
	}
	*p = Processes(count)
	return nil
}

// UnmarshalJSON reads per-gpu or a number.
func (p *Processes) UnmarshalJSON(data []byte) error { return unmarshalScalar(data, p) }
