//go:build (amd64 || arm64) && !noasm

package matmul

import "github.com/tenon/tenon/internal/op"

func copied[T element](across mover) *format {
	f := *unchanged[T]()
	f.along, f.across = copier(f.size), across
	return &f
}

func widened(convert converter, m mover) *format {
	return &format{size: 2, packed: 4, convert: convert, along: m, across: m}
}

// wideFormat is how a type is read where no instruction multiplies it as it is.
func wideFormat(t op.DType) *format {
	return [...]*format{
		op.Float32: formatF32, op.Float64: formatF64, op.Float16: widenedF16, op.BFloat16: widenedBF16,
		op.Int8: pairedI8, op.Uint8: pairedU8,
	}[t]
}

// flipSign makes int8 unsigned by adding 128, or uint8 signed by taking it away.
func flipSign(to, from run, n int) {
	for i := range n {
		*(*uint8)(to.at(i)) = *(*uint8)(from.at(i)) ^ 0x80
	}
}
