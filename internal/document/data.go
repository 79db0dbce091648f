package document

import "bytes"

// DecodeData strictly reads the data of any other request into a pointer to a struct.
// An error is Problems.
func DecodeData(data []byte, into any) error {
	root, err := ParseData(data)
	if err == nil {
		_, err = Decode(root, into)
	}
	return err
}

func ParseData(data []byte) (*Value, error) {
	data, err := ToUTF8("", data)
	if err != nil {
		return nil, problemAt(Position{}, "the data is not UTF-8 text")
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return &Value{}, nil
	}
	root, err := parseJSON("", data)
	if err == nil && root.Kind != Mapping && root.Kind != Null {
		err = problemAt(Position{}, "the data is %s, not a JSON object; if it was encoded twice, encode it once", root.describe())
	}
	return root, err
}
