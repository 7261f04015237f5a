package gguf

import (
	"math"
	"reflect"
)

// Metadata holds a file's settings by key. A value has the type that the file gives it: an integer of 8 to 64
// bits, float32, float64, bool, string, or a slice of one of those. An array of arrays is a []any.
type Metadata map[string]any

// Int returns the value of a key that holds an integer of any type. It reports false if the
// key is absent, holds something else, or holds a number that does not fit an int.
func (m Metadata) Int(key string) (int, bool) {
	switch v := reflect.ValueOf(m[key]); {
	case v.CanInt() && v.Int() == int64(int(v.Int())):
		return int(v.Int()), true
	case v.CanUint() && v.Uint() <= math.MaxInt:
		return int(v.Uint()), true
	}
	return 0, false
}

const (
	stringValue = 8
	arrayValue  = 9
)

// value reads one value of the given type or, if isArray is set, a count and that many values.
func (p *parser) value(valueType uint32, isArray bool, depth int) any {
	switch valueType {
	case 0:
		return numbers[uint8](p, isArray)
	case 1:
		return numbers[int8](p, isArray)
	case 2:
		return numbers[uint16](p, isArray)
	case 3:
		return numbers[int16](p, isArray)
	case 4:
		return numbers[uint32](p, isArray)
	case 5:
		return numbers[int32](p, isArray)
	case 6:
		return numbers[float32](p, isArray)
	case 7:
		return numbers[bool](p, isArray)
	case 10:
		return numbers[uint64](p, isArray)
	case 11:
		return numbers[int64](p, isArray)
	case 12:
		return numbers[float64](p, isArray)
	case stringValue:
		return oneOrMany(p, isArray, p.string)
	case arrayValue:
		if depth == maxArrayDepth {
			p.failf("arrays are nested more than %d deep, which is the limit", maxArrayDepth)
			return nil
		}
		return oneOrMany(p, isArray, func() any { return p.value(p.uint32(), true, depth+1) })
	}
	p.failf("a metadata value has the unknown type %d", valueType)
	return nil
}

// oneOrMany reads strings or arrays, each of which takes at least 8 bytes.
func oneOrMany[T any](p *parser, isArray bool, read func() T) any {
	if !isArray {
		return read()
	}
	values := []T{}
	for count := p.count(8); count > 0 && p.err == nil; count-- {
		values = append(values, read())
	}
	return values
}

func numbers[T any](p *parser, isArray bool) any {
	size, count := int(reflect.TypeFor[T]().Size()), 1
	if isArray {
		count = p.count(size)
	}
	values := make([]T, count)
	p.decode(values, count*size)
	if isArray {
		return values
	}
	return values[0]
}
