// Package matmul holds the CPU's algorithms for op.MatMul.
package matmul

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the algorithms to a machine.
func Register(m *host.Machine) {
	m.Register(op.FamilyMatMul, backend.For("blocked", func(d op.MatMul) (*backend.Plan, error) {
		program := d.Program()
		row := func(call *backend.Call, _, _, tile int) {
			batch, i := tile/d.M, tile%d.M
			at := func(arg int, x *op.Matrix, r, c int) unsafe.Pointer {
				return unsafe.Add(call.Args[arg].Host(), (d.BatchOffset(x, batch)+r*x.Row+c*x.Col)*x.Type.Size())
			}
			for j := range d.N {
				var in [op.EpilogueInputs]float64
				var out [2]float64
				for k := range d.K {
					in[op.EpilogueSum] += d.A.Type.Load(at(op.MatMulA, &d.A, i, k)) * d.B.Type.Load(at(op.MatMulB, &d.B, k, j))
				}
				if d.HasBias {
					in[op.EpilogueBias] = d.BiasType.Load(call.Args[op.MatMulBias].Add(j * d.BiasType.Size()).Host())
				}
				if d.HasResidual {
					in[op.EpilogueResidual] = d.Residual.Type.Load(at(op.MatMulResidual, &d.Residual, i, j))
				}
				if d.Accumulate {
					in[op.EpilogueOld] = d.C.Type.Load(at(op.MatMulC, &d.C, i, j))
				}
				aux, index := call.Args[op.MatMulAux], tile*d.AuxStride()+j
				if d.Aux == op.AuxGrad && d.AuxType == op.Bit {
					in[op.EpilogueAux] = float64(*(*byte)(aux.Add(index / 8).Host()) >> (index % 8) & 1)
				} else if d.Aux == op.AuxGrad {
					in[op.EpilogueAux] = d.AuxType.Load(aux.Add(index * d.AuxType.Size()).Host())
				}
				program.Eval(out[:], in[:], call.Scalars)
				d.C.Type.Store(at(op.MatMulC, &d.C, i, j), out[0])
				if d.Aux == op.AuxSave && d.AuxType == op.Bit {
					b := (*byte)(aux.Add(index / 8).Host())
					*b = *b&^(1<<(index%8)) | byte(out[1])<<(index%8)
				} else if d.Aux == op.AuxSave {
					d.AuxType.Store(aux.Add(index*d.AuxType.Size()).Host(), out[1])
				}
			}
		}
		return &backend.Plan{Passes: 1, Run: func(s backend.Stream, call *backend.Call) error {
			host.For(s, d.Batches()*d.M, row, call, 0)
			for i := range d.SumLen() {
				x, arg, along, across := &d.A, op.MatMulA, d.A.Col, d.A.Row
				if d.Sum == op.SumB {
					x, arg, along, across = &d.B, op.MatMulB, d.B.Row, d.B.Col
				}
				out, sum := call.Args[op.MatMulSum].Add(i*d.SumType.Size()).Host(), 0.0
				for k := range d.K {
					sum += x.Type.Load(call.Args[arg].Add((i*across + k*along) * x.Type.Size()).Host())
				}
				if d.SumAccumulate {
					sum += d.SumType.Load(out)
				}
				d.SumType.Store(out, sum)
			}
			return nil
		}}, nil
	}))
}
