package optest

import (
	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/op"
)

func init() {
	suites[op.FamilyScan] = suite{chosen: scanCases, draw: drawScan, draws: 80, outliers: 20}
}

func scanCases() []Case {
	known := func(d op.Scan, want ...float64) Case {
		d.Type, d.Outer, d.Length, d.Inner = op.Float32, 1, 3, 1
		return Case{Desc: d, Inputs: values{op.ScanX: {2, 3, 4}}, Want: values{op.ScanY: want}}
	}
	long := op.Scan{Type: op.Float32, Outer: 1, Length: 100003, Inner: 1}
	product := long
	product.Product = true
	zeroFirst := make([]float64, product.Length)
	for i := range zeroFirst {
		zeroFirst[i] = float64(min(i, 3))
	}
	return []Case{
		known(op.Scan{}, 2, 5, 9), known(op.Scan{Exclusive: true}, 0, 2, 5), known(op.Scan{Reverse: true}, 9, 7, 4),
		known(op.Scan{Product: true}, 2, 6, 24), known(op.Scan{Product: true, Exclusive: true, Reverse: true}, 12, 4, 1),
		{Name: "a float32 running sum would drift", Desc: long, Inputs: values{op.ScanX: {0.1}}},
		{Name: "a long product", Desc: product, Inputs: values{op.ScanX: {2, -0.25, 2, 1.0001, 0.9999}}},
		{Name: "a zero before a product that overflows", Desc: product, Inputs: values{op.ScanX: zeroFirst}, Want: values{op.ScanY: {0}}},
		{Desc: op.Scan{Type: op.Int64, Outer: 2, Length: 20001, Inner: 3, Exclusive: true, Reverse: true}},
		{Desc: op.Scan{Type: op.BFloat16, Outer: 2, Length: 700, Inner: 70, Reverse: true}},
		{Desc: op.Scan{Type: op.Float32, Outer: 2, Length: 21, Inner: 600, Exclusive: true}},
		{Desc: op.Scan{Type: op.Float16, Outer: 3, Length: 9004, Inner: 1, Reverse: true}},
		{Desc: op.Scan{Type: op.Float32, Outer: 9001, Length: 5, Inner: 1}},
	}
}

func drawScan(t *rapid.T) Case {
	d := op.Scan{
		Type: oneOf(t, floatType(t), floatType(t), op.Int64, op.Uint64), Outer: size(t, 9), Length: size(t, 200), Inner: oneOf(t, 1, size(t, 70)),
		Product: oneIn(t, 3), Exclusive: oneIn(t, 2), Reverse: oneIn(t, 2),
	}
	if d.Product && !d.Type.IsFloat() {
		d.Length = min(d.Length, 6) // The reference holds only 53 bits.
	}
	return Case{Desc: d}
}
