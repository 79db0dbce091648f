package document

import "strings"

// Override is a value from the command line, which wins over the file.
type Override struct {
	Flag   string   // as typed, like --min-vram
	Path   []string // like resources, min_vram
	Values []string
	List   bool // the values are a list even if there is only one
}

func (o Override) apply(root *Value) {
	at := Position{Origin: o.Flag}
	target := root
	for depth, key := range o.Path {
		if target.kind == null {
			target.kind = mapping
		}
		found := target.lookup(key)
		if found == nil {
			target.entries = append(target.entries, entry{at, key, &Value{Position: at}})
			found = &target.entries[len(target.entries)-1]
		}
		if depth == len(o.Path)-1 {
			found.Position = at
		}
		target = found.value
	}
	*target = Value{Position: at, kind: scalar, text: strings.Join(o.Values, "")}
	if o.List || len(o.Values) > 1 {
		target.kind = list
		for _, text := range o.Values {
			target.items = append(target.items, &Value{Position: at, kind: scalar, text: text})
		}
	}
}
