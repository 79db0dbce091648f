package events

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// When is a time as a request gives it: RFC 3339, +DURATION from when the request is read, or now.
type When string

// At is a time as a When.
func At(t time.Time) When { return When(t.UTC().Format(time.RFC3339Nano)) }

// FormatTime shows a time in its own zone, without seconds if it has none. It rounds up, so
// that the end of one reservation, as shown, can be the start of the next.
func FormatTime(t time.Time) string {
	t = t.Add(time.Second - 1).Truncate(time.Second)
	if t.Second() == 0 {
		return t.Format("2006-01-02 15:04 MST")
	}
	return t.Format("2006-01-02 15:04:05 MST")
}

const whenForms = "write it like 2027-01-04 09:00, 2027-01-04T09:00:00+01:00 or +2h"

var wallClock = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(
		`^(\d{4}[/-]\d\d?[/-]\d\d?)(?:[Tt ](\d\d?:\d\d)(:\d\d(?:\.\d+)?)?)? ?([A-Za-z]+|[+-]\d\d(?::?\d\d)?)?$`)
})

// IsRelative reports whether the time depends on when it is read.
func (w When) IsRelative() bool {
	text := strings.TrimSpace(string(w))
	return text == "" || strings.HasPrefix(text, "+") || strings.EqualFold(text, "now")
}

// Resolve returns the time in UTC. An empty When is now. With a zone, it also reads a wall
// clock's time like 2027-01-04 09:00, unless a change of clocks skips or repeats that.
func (w When) Resolve(now time.Time, zone *time.Location) (time.Time, error) {
	text := strings.Join(strings.Fields(string(w)), " ")
	if w.IsRelative() {
		var after Duration
		if length, isLater := strings.CutPrefix(text, "+"); isLater {
			if err := after.UnmarshalText([]byte(length)); err != nil {
				return time.Time{}, err
			}
		}
		return now.Add(time.Duration(after)).UTC(), nil
	}
	parts := wallClock().FindStringSubmatch(text)
	if parts == nil || strings.EqualFold(parts[4], "am") || strings.EqualFold(parts[4], "pm") {
		return time.Time{}, notATime(text)
	}
	wall, err := time.Parse("2006-1-2 15:04:05",
		strings.ReplaceAll(parts[1], "/", "-")+" "+cmp.Or(parts[2], "00:00")+cmp.Or(parts[3], ":00"))
	if err != nil {
		return time.Time{}, fmt.Errorf("%s does not exist on any calendar or clock; %s", text, whenForms)
	}
	suffix := strings.ToUpper(parts[4])
	switch {
	case suffix == "Z" || suffix == "UTC":
		return wall, nil
	case strings.ContainsAny(suffix, "+-"):
		offset, err := time.Parse("-0700", (strings.Replace(suffix, ":", "", 1) + "00")[:5])
		if err != nil {
			return time.Time{}, notATime(text)
		}
		_, seconds := offset.Zone()
		return wall.Add(-time.Duration(seconds) * time.Second), nil
	case zone == nil:
		return time.Time{}, fmt.Errorf("%s is ambiguous, since your zone is not known; give an offset, like %s", text,
			wall.Format("2006-01-02T15:04:05+01:00"))
	default:
		return onWallClock(text, wall, zone, suffix)
	}
}

// ResolvePast is Resolve for a bound of a report, where a duration like 7d counts back from now.
func (w When) ResolvePast(now time.Time, zone *time.Location) (time.Time, error) {
	text := strings.TrimSpace(strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(string(w)), "-"), "ago"))
	var ago Duration
	if !strings.ContainsAny(text, ":+-") && ago.UnmarshalText([]byte(text)) == nil {
		return now.Add(-time.Duration(ago)).UTC(), nil
	}
	at, err := w.Resolve(now, zone)
	if err != nil {
		err = errors.New(strings.Replace(err.Error(), "or +2h", "or 2h for so long ago", 1))
	}
	return at, err
}

func notATime(text string) error {
	switch {
	case regexp.MustCompile(`^\d\d?[/.-]\d\d?[/.-]\d{2,4}\b`).MatchString(text):
		return fmt.Errorf("%.40s is ambiguous, since the day or the month may come first; %s", text, whenForms)
	case regexp.MustCompile(`^\d\d?:\d\d`).MatchString(text):
		return fmt.Errorf("%.40s is ambiguous, since it has no date; %s", text, whenForms)
	case strings.HasPrefix(text, "-"):
		return fmt.Errorf("%.40s lies in the past; %s", text, whenForms)
	}
	return fmt.Errorf("%.40q is not a time; %s", text, whenForms)
}

// onWallClock finds the one moment at which a zone's clocks show wall, which is given as if in UTC.
func onWallClock(text string, wall time.Time, zone *time.Location, abbreviation string) (time.Time, error) {
	var moments []time.Time
	for _, near := range []time.Time{wall.Add(-day), wall, wall.Add(day)} {
		_, offset := near.In(zone).Zone()
		moment := wall.Add(-time.Duration(offset) * time.Second).In(zone)
		_, then := moment.Zone()
		if then == offset && !slices.ContainsFunc(moments, moment.Equal) {
			moments = append(moments, moment)
		}
	}
	if len(moments) == 0 {
		return time.Time{}, fmt.Errorf(
			"%s does not exist in your zone, where the clocks skip it; give a time before or after the change", text)
	}
	if abbreviation != "" {
		own := moments[0]
		moments = slices.DeleteFunc(moments,
			func(moment time.Time) bool { return !strings.EqualFold(moment.Format("MST"), abbreviation) })
		if len(moments) == 0 {
			return time.Time{}, fmt.Errorf(
				"%s is ambiguous, since your zone is then %s and a name can stand for several others; "+
					"give an offset, like %s", text, own.Format("MST"), own.Format(time.RFC3339))
		}
	}
	if len(moments) > 1 {
		return time.Time{}, fmt.Errorf(
			"%s is ambiguous, since the clocks in your zone go back and show it twice; write %s or %s", text,
			moments[0].Format(time.RFC3339), moments[1].Format(time.RFC3339))
	}
	return moments[0].UTC(), nil
}
