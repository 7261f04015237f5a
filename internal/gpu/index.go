package gpu

import (
	"math"
	"math/bits"

	"github.com/tenon/tenon/internal/op"
)

// An extent mirrors index.cuh's Extent, which divides numbers of any size.
type extent struct {
	size   int
	narrow divisor
}

func newExtent(size int) extent { return extent{size, newDivisor(min(size, math.MaxInt32))} }

// A windowAxis mirrors index.cuh's WindowAxis.
type windowAxis struct {
	in, out, stride               extent
	size, dilation, pad, padAfter int
}

func windowAxes(w *op.Window) (axes [2]windowAxis) {
	for i := range axes {
		axes[i] = windowAxis{
			newExtent(w.In[i]), newExtent(w.Out[i]), newExtent(w.Stride[i]),
			w.Size[i], w.Dilation[i], w.Pad[i], w.PadAfter[i],
		}
	}
	return axes
}

// vectorLength is how many elements a thread can move at once, when operands are made of runs of n.
func vectorLength(t op.DType, n int, misaligned op.OperandSet) int {
	if vec := op.VectorBytes / t.Size(); misaligned == 0 && n%vec == 0 {
		return vec
	}
	return 1
}

// ceilLog2 is the exponent of the least power of two that is at least n, which is positive.
func ceilLog2(n int) int { return bits.Len(uint(n - 1)) }

// cFlag is a bool as a kernel takes it, in an int.
func cFlag(set bool) int32 { return int32(oneIf(set)) }

// operandIf refers to an operand, or is a null pointer if it is absent.
func operandIf(present bool, i int) ref {
	if present {
		return operand(i)
	}
	return ref{}
}
