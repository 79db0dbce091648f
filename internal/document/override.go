package document

import "strings"

// Override is a value from the command line, which wins over the file.
type Override struct {
	Flag   string   // as typed, like --min-vram
	Path   []string // like resources, min_vram
	Values []string
	List   bool // the values are a list even if there is only one
}

func ParseWith(name string, data []byte, overrides []Override) (root *Value, err error) {
	root = (&Value{})
	if name != "" {
		root, err = ParseFile(name, data)
		if err != nil {
			return nil, err
		}
	}
	for _, override := range overrides {
		override.apply(root)
	}
	return root, nil
}

func (o Override) apply(root *Value) {
	at := Position{Origin: o.Flag}
	target := root
	for depth, key := range o.Path {
		if target.Kind == Null {
			target.Kind = Mapping
		}
		found := target.Lookup(key)
		if found == nil {
			target.Entries = append(target.Entries, entry{at, key, &Value{Position: at}})
			found = &target.Entries[len(target.Entries)-1]
		}
		if depth == len(o.Path)-1 {
			found.Position = at
		}
		target = found.Value
	}
	*target = Value{Position: at, Kind: scalar, text: strings.Join(o.Values, "")}
	if o.List || len(o.Values) > 1 {
		target.Kind = list
		for _, text := range o.Values {
			target.items = append(target.items, &Value{Position: at, Kind: scalar, text: text})
		}
	}
}

func (v *Value) Merge(changes *Value) {
	for _, e := range changes.Entries {
		switch old := v.Lookup(e.Key); {
		case old == nil:
			v.Entries = append(v.Entries, e)
		case old.Value.Kind == Mapping && e.Value.Kind == Mapping:
			old.Value.Merge(e.Value)
		default:
			old.Value = e.Value
		}
	}
}
