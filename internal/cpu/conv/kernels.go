package conv

import (
	"unsafe"

	"github.com/tenon/tenon/internal/op"
)

// A kernelSet is the code for one instruction set and one type of sum.
type kernelSet struct {
	vectorBytes        int
	maxVectors         int // in a row of a product
	multiply, lanewise func(product)

	// The rest may be missing.
	grouped       func(product)
	slide         func(strip)
	depthwiseRows map[rowShape]func(depthwiseRow)
	copyRows      func(rowCopy)
	winograd      map[winogradShape]*winogradKernels
	// Winograd needs these too.
	gauge, gaugeAndCopy func(gauge)
}

// winogradKernels are the transforms of Y = Aᵀ[(G·w·Gᵀ) ⊙ (Bᵀ·x·B)]A.
type winogradKernels struct {
	input      func(transform) // Bᵀ
	filter     func(transform) // G
	output     func(transform) // Aᵀ
	outputGrad func(transform) // A
	filterGrad func(transform) // Gᵀ
}

// kernelRows is the number of rows that a product kernel holds in registers.
const kernelRows = 6

const portableLanes = 4

var portableKernels = map[op.DType]*kernelSet{
	op.Float32: {vectorBytes: 4 * portableLanes, maxVectors: 4, multiply: multiplyPortable[float32], lanewise: lanewisePortable[float32]},
	op.Float64: {vectorBytes: 8 * portableLanes, maxVectors: 4, multiply: multiplyPortable[float64], lanewise: lanewisePortable[float64]},
}

type float interface{ float32 | float64 }

// multiplyPortable takes two rows at a time; an odd last row is summed twice and stored once.
func multiplyPortable[T float](p product) {
	aRows, aDepth, cRows := unsafe.Slice(p.aRows, p.rows), unsafe.Slice(p.aDepth, p.depth), unsafe.Slice(p.cRows, p.rows)
	vectorBytes := int(unsafe.Sizeof([portableLanes]T{}))
	for i := 0; i < p.rows; i += 2 {
		upper, lower := unsafe.Add(p.a, aRows[i]), unsafe.Add(p.a, aRows[min(i+1, p.rows-1)])
		for column := 0; column < p.vectors*vectorBytes; column += vectorBytes {
			var u0, u1, u2, u3, l0, l1, l2, l3 T
			for k, offset := range aDepth {
				u, l := *(*T)(unsafe.Add(upper, offset)), *(*T)(unsafe.Add(lower, offset))
				b := (*[portableLanes]T)(unsafe.Add(p.b, k*p.bStep+column))
				u0, l0 = u0+u*b[0], l0+l*b[0]
				u1, l1 = u1+u*b[1], l1+l*b[1]
				u2, l2 = u2+u*b[2], l2+l*b[2]
				u3, l3 = u3+u*b[3], l3+l*b[3]
			}
			storePortable(&p, cRows[i], column, [portableLanes]T{u0, u1, u2, u3})
			if i+1 < p.rows {
				storePortable(&p, cRows[i+1], column, [portableLanes]T{l0, l1, l2, l3})
			}
		}
	}
}

func lanewisePortable[T float](p product) {
	aDepth, cRows := unsafe.Slice(p.aDepth, p.depth), unsafe.Slice(p.cRows, p.rows)
	vectorBytes := int(unsafe.Sizeof([portableLanes]T{}))
	for i, row := range unsafe.Slice(p.aRows, p.rows) {
		for column := 0; column < p.vectors*vectorBytes; column += vectorBytes {
			var s0, s1, s2, s3 T
			for k, offset := range aDepth {
				a := (*[portableLanes]T)(unsafe.Add(p.a, row+offset+column))
				b := (*[portableLanes]T)(unsafe.Add(p.b, k*p.bStep+column))
				s0, s1, s2, s3 = s0+a[0]*b[0], s1+a[1]*b[1], s2+a[2]*b[2], s3+a[3]*b[3]
			}
			storePortable(&p, cRows[i], column, [portableLanes]T{s0, s1, s2, s3})
		}
	}
}

func storePortable[T float](p *product, row, column int, sums [portableLanes]T) {
	c := (*[portableLanes]T)(unsafe.Add(p.c, row+column))
	for lane, v := range sums {
		if p.finish.bias != nil {
			v += (*[portableLanes]T)(unsafe.Add(p.finish.bias, column))[lane]
		}
		if p.finish.addend != nil {
			v += (*[portableLanes]T)(unsafe.Add(p.finish.addend, row+column))[lane]
		}
		if p.finish.relu {
			v = max(v, 0)
		}
		c[lane] = v
	}
}
