// Package blocks has the CPU's products and gathers of block-quantised weights.
package blocks

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the package's algorithms and its layout to a machine.
func Register(m *host.Machine) {
	m.Blocks = rowsLayout{}
	m.Register(op.FamilyBlockProduct, backend.For("rows", planProduct))
	m.Register(op.FamilyBlockGather, backend.For("rows", planGather))
}

// rowsLayout keeps rows as files hold them.
type rowsLayout struct{}

func (rowsLayout) Bytes(part op.BlockPart, columns int) int {
	return part.Rows * part.Format.RowBytes(columns)
}

func (rowsLayout) Pack(packed, rows []byte, _ op.BlockPart, _ int) { copy(packed, rows) }

func widenRow(values []float32, w *op.BlockMatrix, packed backend.Ptr, row int) {
	offsets, bytes := backend.BlockOffsets(rowsLayout{}, *w)
	i := 0
	for ; row >= w.Parts[i].Rows; i++ {
		row -= w.Parts[i].Rows
	}
	f := w.Parts[i].Format
	f.Widen(values, backend.Slice[byte](packed, bytes)[offsets[i]+row*f.RowBytes(w.Columns):])
}

func element(p backend.Ptr, t op.DType, i int) unsafe.Pointer { return p.Add(i * t.Size()).Host() }

func planGather(d op.BlockGather) (*backend.Plan, error) {
	return &backend.Plan{Packing: backend.BlockPacking(rowsLayout{}, d.W, op.GatherData), Run: func(_ backend.Stream, c *backend.Call) error {
		values := make([]float32, d.W.Columns)
		for i := range d.Count {
			index := int64(d.IndexType.Load(element(c.Args[op.GatherIndex], d.IndexType, i)))
			if index < 0 || index >= int64(d.W.Rows()) {
				return &op.IndexError{Family: op.FamilyGather, Index: index, Length: int64(d.W.Rows())}
			}
			widenRow(values, &d.W, c.Args[op.GatherData], int(index))
			for k, v := range values {
				d.Type.Store(element(c.Args[op.GatherOut], d.Type, i*len(values)+k), float64(v))
			}
		}
		return nil
	}}, nil
}

func planProduct(d op.BlockProduct) (*backend.Plan, error) {
	program, k, n := d.Program(), d.W.Columns, d.N()
	return &backend.Plan{Packing: backend.BlockPacking(rowsLayout{}, d.W, op.BlockW), Run: func(_ backend.Stream, c *backend.Call) error {
		a, first, second := inputRows(&d, c), make([]float32, k), make([]float32, k)
		inputs, outputs := make([]float64, op.EpilogueInputs), make([]float64, 1)
		for col := range n {
			if widenRow(first, &d.W, c.Args[op.BlockW], col); d.Gated {
				widenRow(second, &d.W, c.Args[op.BlockW], n+col)
			}
			for row := range d.M {
				out := element(c.Args[op.BlockC], d.CType, row*n+col)
				inputs[op.EpilogueSum], inputs[op.EpilogueOld] = dot(a[row*k:], first), d.CType.Load(out)
				if d.Gated {
					inputs[op.EpilogueResidual] = dot(a[row*k:], second)
				} else if d.HasResidual {
					inputs[op.EpilogueResidual] = d.CType.Load(element(c.Args[op.BlockResidual], d.CType, row*n+col))
				}
				if d.HasBias {
					inputs[op.EpilogueBias] = float64(backend.Slice[float32](c.Args[op.BlockBias], n)[col])
				}
				program.Eval(outputs, inputs, c.Scalars)
				d.CType.Store(out, outputs[0])
			}
		}
		return nil
	}}, nil
}

func inputRows(d *op.BlockProduct, c *backend.Call) []float32 {
	k := d.W.Columns
	a := make([]float32, d.M*k)
	for i := range a {
		a[i] = float32(d.AType.Load(element(c.Args[op.BlockA], d.AType, i)))
	}
	for row := 0; d.Normed && row < d.M; row++ {
		x := a[row*k:][:k]
		factor := float32(1 / math.Sqrt(dot(x, x)/float64(k)+float64(d.Epsilon)))
		for i, w := range backend.Slice[float32](c.Args[op.BlockNorm], k) {
			x[i] *= factor * w
		}
	}
	return a
}

func dot(a, w []float32) float64 {
	var sum float32
	for i, v := range w {
		sum += a[i] * v
	}
	return float64(sum)
}
