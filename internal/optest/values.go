package optest

import (
	"cmp"
	"math/rand/v2"
	"unsafe"

	"github.com/tenon/tenon/internal/op"
)

// values returns the source of an input's elements.
func (c Case) values(position int, o *op.Operand, random *rand.Rand) func(i int) float64 {
	if fixed, ok := c.Inputs[position]; ok {
		return func(i int) float64 { return fixed[i%len(fixed)] }
	}
	if w, ok := blockMatrixAt(c.Desc, position); ok {
		data := RandomBlocks(w, random)
		return func(i int) float64 { return float64(data[i]) }
	}
	between := func(low, high int) func(int) float64 {
		return func(int) float64 { return float64(low + random.IntN(high-low+1)) }
	}
	switch {
	case o.Limit > 0:
		if g, ok := c.Desc.(op.Gather); ok && g.Wrap {
			return between(-o.Limit, o.Limit-1)
		}
		return between(0, o.Limit-1)
	case o.Type.IsFloat():
		return func(int) float64 { return (2*random.Float64() - 1) * cmp.Or(c.Spread, 1) }
	case o.Type == op.Bit || o.Type == op.Bool:
		return between(0, 1)
	case o.Type == op.Uint8 || o.Type == op.Uint16 || o.Type == op.Uint32 || o.Type == op.Uint64:
		return between(0, 255)
	default:
		return between(-128, 127)
	}
}

func fill(o *op.Operand, image []byte, value func(i int) float64) {
	i := 0
	o.Offsets(func(at int) {
		if o.Type != op.Bit {
			o.Type.Store(unsafe.Pointer(&image[at*o.Type.Size()]), value(i))
		} else if value(i) == 0 {
			image[at/8] &^= 1 << (at % 8)
		}
		i++
	})
}

func read(o *op.Operand, image []byte) []float64 {
	if o.Role == op.Absent {
		return nil
	}
	values := make([]float64, 0, o.Len())
	o.Offsets(func(at int) {
		if o.Type == op.Bit {
			values = append(values, float64(image[at/8]>>(at%8)&1))
		} else {
			values = append(values, o.Type.Load(unsafe.Pointer(&image[at*o.Type.Size()])))
		}
	})
	return values
}

// stored returns v as type t holds it.
func stored(t op.DType, v float64) float64 {
	var element uint64
	t.Store(unsafe.Pointer(&element), v)
	return t.Load(unsafe.Pointer(&element))
}
