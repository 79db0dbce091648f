package events

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Duration is a length of time. As text it is 90m, 1h30m, 2d, or Slurm's 12:00:00 and 1-12:00:00.
type Duration time.Duration

const (
	day         = 24 * time.Hour
	maxDuration = 50 * 365 * day
)

var durationUnits = [...]struct {
	suffix string
	length time.Duration
}{{"d", day}, {"h", time.Hour}, {"m", time.Minute}, {"s", time.Second}, {"ms", time.Millisecond}}

// String gives the duration to the millisecond, like 1d12h or 1m30s.
func (d Duration) String() string {
	if d < 0 {
		return "-" + (-max(d, -Duration(maxDuration))).String()
	}
	var text strings.Builder
	left := time.Duration(d)
	for _, u := range durationUnits {
		if count := left / u.length; count > 0 {
			text.WriteString(strconv.FormatInt(int64(count), 10) + u.suffix)
			left -= count * u.length
		}
	}
	if text.Len() == 0 {
		return "0s"
	}
	return text.String()
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	typed := strings.TrimSpace(string(text))
	parse := parseUnitDuration
	if strings.Contains(typed, ":") {
		parse = parseClockDuration
	}
	length, err := parse(typed)
	if errors.Is(err, errTooLarge) || length > maxDuration {
		err = fmt.Errorf("%s is more than 50 years; check its digits and its unit", typed)
	}
	if err != nil {
		return err
	}
	*d = Duration((length + time.Millisecond - 1).Truncate(time.Millisecond))
	return nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (d *Duration) UnmarshalJSON(data []byte) error { return unmarshalScalar(data, d) }

func notADuration(text string) error {
	return fmt.Errorf("%q is not a duration; write it like 90m, 1h30m, 2d, 12:00:00 or 1-12:00:00", text)
}

func parseUnitDuration(text string) (time.Duration, error) {
	number, rest := splitNumber(text)
	switch {
	case number == "":
		return 0, notADuration(text)
	case rest == "" && isZeroNumber(number):
		return 0, nil
	case rest == "":
		return 0, fmt.Errorf("%s has no unit; write %[1]ss, %[1]sm or %[1]sh", text)
	}
	var total time.Duration
	for rest := strings.ToLower(text); rest != "" && total <= maxDuration; {
		number, after := splitNumber(rest)
		rest = strings.TrimLeft(after, "abcdefghijklmnopqrstuvwxyz")
		unit := durationUnit(after[:len(after)-len(rest)])
		if number == "" || unit == 0 {
			return 0, notADuration(text)
		}
		part, _, err := scale(number, int64(unit))
		if err != nil {
			return 0, err
		}
		total += time.Duration(part)
	}
	return total, nil
}

func durationUnit(suffix string) time.Duration {
	for _, u := range durationUnits {
		if u.suffix == suffix {
			return u.length
		}
	}
	return 0
}

func parseClockDuration(text string) (time.Duration, error) {
	days, clock, hasDays := strings.Cut(text, "-")
	if !hasDays {
		days, clock = "0", text
	}
	fields := append([]string{days}, strings.Split(clock, ":")...)
	for _, field := range fields {
		if !allDigits(field) || len(field) > 5 {
			return 0, notADuration(text)
		}
	}
	switch {
	case len(fields) == 3 && !hasDays:
		// Slurm reads this as minutes and seconds, and most people as hours and minutes.
		return 0, fmt.Errorf(
			"%s is ambiguous; write %[1]s:00 for hours and minutes, or 00:%[1]s for minutes and seconds", text)
	case len(fields) > 4:
		return 0, notADuration(text)
	}
	var total time.Duration
	for i, field := range fields {
		count, _ := strconv.Atoi(field)
		if i >= 2 && count > 59 {
			return 0, fmt.Errorf("%s has more than 59 minutes or seconds; write it like 1:30:00 or 90m", text)
		}
		total += time.Duration(count) * durationUnits[i].length
	}
	return total, nil
}
