package file

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/op"
)

// An ElementType is a number of TensorProto.DataType.
type ElementType int

var dtypes = map[ElementType]tenon.DType{
	1: tenon.Float32, 2: tenon.Uint8, 3: tenon.Int8, 4: tenon.Uint16, 5: tenon.Int16, 6: tenon.Int32, 7: tenon.Int64,
	9: tenon.Bool, 10: tenon.Float16, 11: tenon.Float64, 12: tenon.Uint32, 13: tenon.Uint64, 16: tenon.BFloat16,
	21: tenon.Uint8, 22: tenon.Int8, 25: tenon.Uint8, 26: tenon.Int8,
}

var packedBits = map[ElementType]int{21: 4, 22: 4, 25: 2, 26: 2}

var typeNames = strings.Fields(`undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64
	complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2`)

// DType returns our type, or 0 if we have none for it.
func (t ElementType) DType() tenon.DType { return dtypes[t] }

// TypeOf returns the type that is stored just as t is held, or 0.
func TypeOf(t tenon.DType) ElementType {
	for code, held := range dtypes {
		if held == t && code.PackedBits() == 0 {
			return code
		}
	}
	return 0
}

// PackedBits returns the width of an integer type that is narrower than a byte, or 0. A file packs
// such elements, the first into the low bits. Everywhere else each has a byte, of the type [ElementType.DType].
func (t ElementType) PackedBits() int { return packedBits[t] }

func (t ElementType) String() string {
	if t >= 0 && int(t) < len(typeNames) {
		return typeNames[t]
	}
	return fmt.Sprint("type ", int(t))
}

// MaxDenseBytes bounds what a sparse tensor, or a constant that is folded, may grow to.
const MaxDenseBytes = 1 << 28

// A Tensor is stored in one of four ways: as raw bytes, as numbers, in another file, or sparsely.
type Tensor struct {
	Name     string
	Type     ElementType
	Shape    []int
	External map[string]string // location, offset and length; nil unless it lies in another file

	data            []byte
	values, indices *Tensor
	message         []byte // that it was decoded from
}

// Bytes returns the size of the elements, as the type and the shape give it.
func (t *Tensor) Bytes() int {
	if bits := t.Type.PackedBits(); bits > 0 {
		return op.CeilDiv(op.Product(t.Shape), 8/bits)
	}
	return t.Type.DType().Size() * op.Product(t.Shape)
}

// IsRaw reports whether the bytes of [Tensor.Array] are stored as they are, in the model's file or in another.
func (t *Tensor) IsRaw() bool {
	return t.values == nil && t.Type.PackedBits() == 0 && (t.External != nil || len((&decoder{}).tensorHeader(t.message).data) > 0)
}

// DecodeTensor reads a TensorProto.
func DecodeTensor(data []byte) (*Tensor, error) {
	d := &decoder{}
	t := d.tensor(data)
	return t, d.err
}

var numberFields = map[protowire.Number]protowire.Type{
	4: protowire.Fixed32Type, 5: protowire.VarintType, 7: protowire.VarintType, 10: protowire.Fixed64Type, 11: protowire.VarintType,
}

// tensorHeader decodes all of a tensor but the elements that are listed as numbers.
func (d *decoder) tensorHeader(data []byte) *Tensor {
	t, external, isExternal := &Tensor{message: data}, map[string]string{}, false
	for f := range d.fields(data) {
		switch f.id {
		case 1:
			t.Shape = d.ints(t.Shape, f)
		case 2:
			t.Type = ElementType(f.number)
		case 8:
			t.Name = f.text()
		case rawDataField:
			t.data = f.bytes[:len(f.bytes):len(f.bytes)]
		case externalDataField:
			d.entry(external, f.bytes)
		case dataLocationField:
			isExternal = f.number == 1
		}
	}
	if isExternal {
		t.External = external
	}
	return t
}

func (d *decoder) tensor(data []byte) *Tensor {
	t := d.tensorHeader(data)
	if t.Type.DType() == 0 || len(t.data) > 0 {
		return t
	}
	// An element is the low bytes of a listed number. This takes a second pass, as the type may come after the numbers.
	var word [8]byte
	size := t.Type.DType().Size()
	for f := range d.fields(data) {
		if kind, ok := numberFields[f.id]; ok && kind == protowire.Fixed32Type && size == 4 && f.bytes != nil && t.data == nil {
			t.data = f.bytes[:len(f.bytes):len(f.bytes)]
		} else if ok {
			d.numbers(f, kind, func(v uint64) { t.data = append(t.data, binary.LittleEndian.AppendUint64(word[:0], v)[:size]...) })
		}
	}
	return t
}

func (d *decoder) sparse(data []byte) *Tensor {
	t := &Tensor{values: &Tensor{}, indices: &Tensor{}, message: data}
	for f := range d.fields(data) {
		switch f.id {
		case 1:
			t.values = d.tensor(f.bytes)
		case 2:
			t.indices = d.tensor(f.bytes)
		case 3:
			t.Shape = d.ints(t.Shape, f)
		}
	}
	t.Name, t.Type = t.values.Name, t.values.Type
	return t
}

// Array returns the values. It asks external for those that lie in another file.
func (t *Tensor) Array(external func(*Tensor) ([]byte, error)) (a tenon.Array, err error) {
	a = tenon.Array{Type: t.Type.DType(), Shape: t.Shape, Data: t.data}
	switch {
	case a.Type == 0:
		return a, fmt.Errorf("the type %v is not supported", t.Type)
	case len(a.Shape) > op.MaxRank:
		return a, fmt.Errorf("it has %d axes, and the limit is %d", len(a.Shape), op.MaxRank)
	case t.values != nil:
		a.Data, err = t.spread(external)
	case t.Type.PackedBits() > 0:
		a.Data, err = t.unpacked(external)
	case t.External != nil:
		a.Data, err = external(t)
	}
	if err == nil {
		err = a.Check()
	}
	return a, err
}

func (t *Tensor) spread(external func(*Tensor) ([]byte, error)) ([]byte, error) {
	values, err := t.values.Array(external)
	indices, otherErr := t.indices.Array(external)
	if err := errors.Join(err, otherErr); err != nil {
		return nil, err
	}
	size, count, axes := values.Type.Size(), 1, t.Shape
	for _, length := range t.Shape {
		if length < 0 || length > MaxDenseBytes || count*length*size > MaxDenseBytes {
			return nil, fmt.Errorf("a sparse tensor may take %d bytes when it is dense, but its shape is %v", MaxDenseBytes, t.Shape)
		}
		count *= length
	}
	if len(indices.Shape) < 2 {
		axes = []int{count}
	}
	dense, places := make([]byte, count*size), tenon.Values[int](indices)
	if len(places) != values.Len()*len(axes) {
		return nil, fmt.Errorf("a sparse tensor has the values %v, but the indices %v", values, indices)
	}
	for i := range values.Len() {
		at := 0
		for axis, place := range places[i*len(axes):][:len(axes)] {
			if at = at*axes[axis] + place; place < 0 || place >= axes[axis] {
				return nil, fmt.Errorf("a sparse tensor has the index %d, out of range", place)
			}
		}
		copy(dense[at*size:][:size], values.Data[i*size:])
	}
	return dense, nil
}
