package blocks

import (
	"sync"
	"unsafe"

	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/cpu/blocks/panel"
)

// The portable kernels never round A, as integers are no faster than floats without vectors.
// Their panels have one row, so a widened piece is a plain run of floats.
var portableKernels = sync.OnceValue(func() *kernelSet {
	set := &kernelSet{width: 1, formats: map[blockformat.Format]*formatKernels{}}
	for _, f := range blockformat.All() {
		layout := panel.Of(f, set.width)
		length, bytes := layout.BlockLength(), layout.BlockBytes()
		widen := func(values []float32, x *arguments) {
			layout.WidenRow(values[:x.blocks*length], unsafe.Slice((*byte)(x.w), x.blocks*bytes), 0)
		}
		k := &formatKernels{toFloats: func(x arguments) { widen(unsafe.Slice((*float32)(x.out), floatDepth), &x) }}
		multiply := func(rows int) kernel {
			return func(x arguments) {
				if f == blockformat.F16 || f == blockformat.BF16 {
					var values [floatDepth]float32
					widen(values[:], &x)
					multiplyStrips(&x, rows, unsafe.Pointer(&values))
				} else {
					multiplyStrips(&x, rows, x.w)
				}
			}
		}
		k.oneExactRow, k.floats = multiply(1), products{multiply(2), multiply(4)}
		set.formats[f] = k
	}
	return set
})

func multiplyStrips(x *arguments, rows int, weights unsafe.Pointer) {
	quads := unsafe.Slice((*floatRecord)(weights), x.blocks)
	for strip := range x.strips {
		records := unsafe.Slice((*floatRecord)(unsafe.Add(x.a, strip*x.aStep)), rows*x.blocks)
		for row := range rows {
			var s0, s1, s2, s3 float32
			for i := range quads {
				a, w := &records[i*rows+row], &quads[i]
				s0, s1, s2, s3 = s0+a[0]*w[0], s1+a[1]*w[1], s2+a[2]*w[2], s3+a[3]*w[3]
			}
			*(*float32)(unsafe.Add(x.out, (strip*rows+row)*panel.TileRowBytes)) += s0 + s1 + (s2 + s3)
		}
	}
}
