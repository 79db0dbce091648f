package cli

import (
	"slices"
	"strings"
	"testing"
)

func TestArraysAreReadAsSlurmWritesThem(t *testing.T) {
	for _, c := range []struct {
		text    string
		indices []int
		limit   int
	}{
		{"7", []int{7}, 0},
		{"0-3%2", []int{0, 1, 2, 3}, 2},
		{"9,1-8:3,2", []int{9, 1, 4, 7, 2}, 0},
		{"2147483646-2147483647", []int{2147483646, 2147483647}, 0},
	} {
		if indices, limit, err := parseArray(c.text); err != nil || !slices.Equal(indices, c.indices) || limit != c.limit {
			t.Errorf("%s: got %v, %d, %v", c.text, indices, limit, err)
		}
	}
}

func TestABadArrayIsAUsageError(t *testing.T) {
	for cause, texts := range map[string][]string{
		"cannot be read": {"", "a", "-1", "3-1", "1-", "1,", "1-2-3", "0-9:0", "0-9%", "0-9%0", "0-9%1%2", "1 2", "1.5", "4294967296", "5:2"},
		"twice":          {"1,1", "0-5,5-9"},
		"more than":      {"0-100000", "0-2000000000"},
	} {
		for _, text := range texts {
			if _, _, err := parseArray(text); err == nil || exitCodeOf(err, false) != exitUsage || !strings.Contains(err.Error(), cause) {
				t.Errorf("%q: got %v, want %q", text, err, cause)
			}
		}
	}
}
