package file

import (
	"errors"
	"fmt"
	"math"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/op"
)

// IsPacked reports whether the tensor is dense, and its elements are narrower than a byte.
func (t *Tensor) IsPacked() bool { return t.values == nil && t.Type.PackedBits() > 0 }

// Packed returns the bytes of a tensor for which [Tensor.IsPacked] holds. It asks external for those that lie in another file.
func (t *Tensor) Packed(external func(*Tensor) ([]byte, error)) (data []byte, err error) {
	count := 1
	for _, size := range t.Shape {
		if size < 0 || size > math.MaxInt/2/count {
			return nil, errors.New("its shape is negative or too large")
		}
		count *= max(size, 1)
	}
	if data = t.data; t.External != nil {
		data, err = external(t)
	}
	if err == nil && len(data) != t.Bytes() {
		err = fmt.Errorf("%v%v takes %d bytes, but the data has %d", t.Type, t.Shape, t.Bytes(), len(data))
	}
	return data, err
}

// unpacked returns a byte for each element of a packed tensor.
func (t *Tensor) unpacked(external func(*Tensor) ([]byte, error)) ([]byte, error) {
	packed, err := t.Packed(external)
	if err != nil {
		return nil, err
	}
	elements, bits, signed := make([]byte, op.Product(t.Shape)), t.Type.PackedBits(), t.Type.DType() == tenon.Int8
	for i := range elements {
		top := packed[i*bits/8] << (8 - bits - i*bits%8)
		if elements[i] = top >> (8 - bits); signed {
			elements[i] = byte(int8(top) >> (8 - bits))
		}
	}
	return elements, nil
}
