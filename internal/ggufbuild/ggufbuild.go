// Package ggufbuild writes small GGUF files for tests.
package ggufbuild

import (
	"encoding/binary"
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// A Tensor is one tensor of a file. Its shape has the outermost axis first.
type Tensor struct {
	Name  string
	Type  uint32
	Shape []uint64
	Data  []byte
}

var valueTypes = map[reflect.Kind]uint32{
	reflect.Uint8: 0, reflect.Int8: 1, reflect.Uint16: 2, reflect.Int16: 3, reflect.Uint32: 4, reflect.Int32: 5, reflect.Float32: 6,
	reflect.Bool: 7, reflect.String: 8, reflect.Slice: 9, reflect.Uint64: 10, reflect.Int64: 11, reflect.Float64: 12,
}

// File returns a file of version 3.
func File(metadata map[string]any, tensors ...Tensor) []byte {
	file := Append([]byte("GGUF"), uint32(3), uint64(len(tensors)), uint64(len(metadata)))
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		file = Append(file, key, valueTypes[reflect.TypeOf(metadata[key]).Kind()], metadata[key])
	}
	var data []byte
	for _, t := range tensors {
		file, data = Append(file, t.Name, uint32(len(t.Shape))), pad(data)
		for _, size := range slices.Backward(t.Shape) {
			file = Append(file, size)
		}
		file, data = Append(file, t.Type, uint64(len(data))), append(data, t.Data...)
	}
	return append(pad(file), data...)
}

func pad(data []byte) []byte { return append(data, make([]byte, -len(data)&31)...) }

// Append appends numbers, strings and slices as GGUF stores them.
func Append(file []byte, values ...any) []byte {
	for _, value := range values {
		switch v := reflect.ValueOf(value); v.Kind() {
		case reflect.String:
			file = append(Append(file, uint64(v.Len())), v.String()...)
		case reflect.Slice:
			file = Append(file, valueTypes[v.Type().Elem().Kind()], uint64(v.Len()))
			for i := range v.Len() {
				file = Append(file, v.Index(i).Interface())
			}
		default:
			var err error
			if file, err = binary.Append(file, binary.LittleEndian, value); err != nil {
				panic(fmt.Sprintf("GGUF cannot store a %T", value))
			}
		}
	}
	return file
}
