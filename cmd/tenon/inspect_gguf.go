package main

import (
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"

	"github.com/tenon/tenon/gguf"
)

// startsAsGGUF recognises a GGUF file without its extension, as the caches of model servers keep them.
func startsAsGGUF(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false // Reading from a pipe would take its first bytes away.
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	var magic [4]byte
	_, err = io.ReadFull(file, magic[:])
	return err == nil && string(magic[:]) == "GGUF"
}

func describeGGUF(path string) (fileReport, error) {
	file, err := gguf.Open(path)
	if err != nil {
		return fileReport{}, err
	}
	r := fileReport{GGUFVersion: file.Version(), Metadata: map[string]any{}}
	for key, value := range file.Metadata() {
		r.Metadata[key] = summarise(value)
	}
	for _, t := range file.Tensors() {
		r.Arrays = append(r.Arrays, arrayReport{t.Name, t.Type.String(), t.Shape, fmt.Sprintf("%s%v", t.Type, t.Shape)})
	}
	return r, file.Close()
}

// A longArray stands for a metadata array that is too long to show, such as a vocabulary.
type longArray struct {
	Length int `json:"length"`
}

func (a longArray) String() string { return fmt.Sprintf("%d values", a.Length) }

// summarise returns a metadata value in a form that is short, and that JSON can hold.
func summarise(value any) any {
	v := reflect.ValueOf(value)
	switch {
	case v.CanFloat() && v.Float()-v.Float() != 0:
		return fmt.Sprint(value) // JSON has no NaN or infinity.
	case v.Kind() != reflect.Slice:
		return value
	case v.Len() > 16:
		return longArray{v.Len()}
	}
	elements := make([]any, v.Len())
	for i := range elements {
		elements[i] = summarise(v.Index(i).Interface())
	}
	return elements
}

func (r fileReport) printMetadata(out io.Writer) {
	fmt.Fprintf(out, "GGUF version %d\nmetadata\n", r.GGUFVersion)
	for _, key := range slices.Sorted(maps.Keys(r.Metadata)) {
		fmt.Fprintf(out, "  %s\t%s\n", key, metadataText(r.Metadata[key]))
	}
}

func metadataText(value any) string {
	switch value := value.(type) {
	case string:
		if len([]rune(value)) > 60 {
			return fmt.Sprintf("%.60q... (%d bytes)", value, len(value))
		}
		return fmt.Sprintf("%q", value)
	case []any:
		texts := make([]string, len(value))
		for i, element := range value {
			texts[i] = metadataText(element)
		}
		return fmt.Sprint(texts)
	}
	return fmt.Sprint(value)
}
