package admission_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/pkg/events"
)

// numbered joins so many entries, each with its number in the place of %d.
func numbered(count int, entry string) string {
	entries := make([]string, count)
	for i := range entries {
		entries[i] = fmt.Sprintf(entry, i)
	}
	return strings.Join(entries, ",")
}

func TestASpecPastABoundIsRefusedWithItsName(t *testing.T) {
	nested := func(depth int) string {
		return `"tags": ` + strings.Repeat("[", depth) + strings.Repeat("]", depth)
	}
	const most = "2147483647"
	for _, test := range []struct {
		keys    string
		code    events.Code
		mention string
	}{
		{nested(40), events.CodeInvalidSpec, "nested more than 32 deep"},
		{`"nodes": 2049`, events.CodeTooLarge, "limits.gang_size"},
		{`"nodes": 2048, "reducers": 1`, events.CodeTooLarge, "limits.gang_size"},
		{`"nodes": 2048, "reducers": {"count": 1, "command": "r"}`, events.CodeTooLarge, "limits.gang_size"},
		{`"pools": [` + numbered(32, `{"name": "p%d", "nodes": 65}`) + `]`, events.CodeTooLarge, "limits.gang_size"},
		{`"pools": [` + numbered(2, `{"name": "p%d", "nodes": `+most+`}`) + `], "reducers": 3`, events.CodeTooLarge, "4294967297 tasks"},
		{`"nodes": 18446744073709551617`, events.CodeInvalidSpec, "out of range"},
		{`"pools": [` + numbered(33, `{"name": "p%d"}`) + `]`, events.CodeInvalidSpec, "pools: 33 pools are too many; give at most 32"},
		{`"resources": {"gpu": [` + numbered(33, `"L4:1%d"`) + `]}`, events.CodeInvalidSpec, "gpu: 33 alternatives are too many; give at most 32"},
		{`"tags": [` + numbered(257, `"t%d"`) + `]`, events.CodeInvalidSpec, "tags: 257 entries are too many; give at most 256"},
		{`"secrets": [` + numbered(257, `"S%d"`) + `]`, events.CodeInvalidSpec, "secrets: 257 entries"},
		{`"backends": [` + numbered(257, `"b%d"`) + `]`, events.CodeInvalidSpec, "backends: 257 entries"},
		{`"mounts": [` + numbered(257, `{"volume": "v", "target": "/%d"}`) + `]`, events.CodeInvalidSpec, "mounts: 257 entries"},
		{`"node_labels": {` + numbered(257, `"l%d": "v"`) + `}`, events.CodeInvalidSpec, "node_labels: 257 entries"},
		{`"kubernetes": {"annotations": {` + numbered(257, `"a%d": "v"`) + `}}`, events.CodeInvalidSpec, "annotations: 257 entries"},
		{`"pools": [{"env": {` + numbered(4097, `"V%d": ""`) + `}}]`, events.CodeInvalidSpec, "env: 4097 entries are too many; give at most 4096"},
		{`"after": [` + numbered(10_001, `"j%d"`) + `]`, events.CodeInvalidSpec, "after: 10001 entries are too many; give at most 10000"},
	} {
		d, job := newDesk(t), `{"command": "true", `+test.keys+`}`
		d.expectRefusal(d.decide(userA, nil, submission("k", job)), test.code, test.mention)
	}

	d, bottomless := newDesk(t), "{"+nested(20_000)+"}"
	d.expectRefusal(d.decide(userA, nil, submission("k", bottomless)), events.CodeMalformed, "nested more than 32 deep")
	d.expectRefusal(d.decide(userA, binaryHeader(events.TypeJobSubmit, "k"), bottomless), events.CodeInvalidSpec, "nested more than 32 deep")
	d.accept(userA, submission("k", `{"command": "true", "tags": [`+numbered(256, `"t%d"`)+`], "env": {`+numbered(4096, `"V%d": ""`)+`}}`))
}

func TestAfterTakesManyWholeIDsButFewPrefixes(t *testing.T) {
	d := newDesk(t)
	var whole, prefixes []string
	for i := range 33 {
		id := d.accept(userA, submission(fmt.Sprint(i), plainSpec)).ID
		whole, prefixes = append(whole, `"`+id+`"`), append(prefixes, `"`+id[:10]+`"`)
	}
	after := func(key string, references []string) string {
		return submission(key, `{"command": "true", "after": [`+strings.Join(references, ",")+`]}`)
	}
	d.accept(userA, after("whole", whole))
	d.accept(userA, after("some", prefixes[1:]))
	d.expectRefusal(d.decide(userA, nil, after("all", prefixes)), events.CodeUnknownJob, "at most 32 entries can be the start of an ID")
}
