package pool

import (
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

var larger = expr.Compile(2, expr.Apply(expr.OpMax, expr.Input(0), expr.Input(1)))

// maximumByTaps returns a kernel for bytes that makes an elementwise pass over the strip for each tap.
func maximumByTaps(isa host.ISA, t op.DType) func(strip) {
	kernel := elementwise.Compile(isa, elementwise.Spec{
		Program: larger, Compute: op.Float32, Types: [op.MaxOperands]op.DType{t, t, t}, Cols: [op.MaxOperands]int{1, 1, 1},
	})
	return func(s strip) {
		b := elementwise.Block{Rows: s.pixels, Cols: s.channels}
		b.Ptr[0], b.RowBytes[0], b.RowBytes[1], b.Ptr[2], b.RowBytes[2] = s.src, s.srcStep, s.srcStep, s.dst, s.dstStep
		for tap := min(1, s.rows.count*s.cols.count-1); tap < s.rows.count*s.cols.count; tap++ {
			b.Ptr[1] = unsafe.Add(s.src, tap/s.cols.count*s.rows.srcStep+tap%s.cols.count*s.cols.srcStep)
			kernel.Run(&b)
			b.Ptr[0], b.RowBytes[0] = s.dst, s.dstStep
		}
	}
}
