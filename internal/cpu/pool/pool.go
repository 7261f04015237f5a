// Package pool computes maximum and average pooling, and their gradients, on the CPU.
//
// Both directions gather: each pixel of the result reads its taps and is written once.
package pool

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/sweep"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the pooling algorithm to a machine.
func Register(m *host.Machine) {
	m.Register(op.FamilyPool, backend.For("direct", func(d op.Pool) (*backend.Plan, error) { return plan(m, &d), nil }))
}

// A buffer is an operand, or a part of the workspace.
type buffer struct{ operand, offset int }

const inWorkspace = -1

func (b buffer) at(call *backend.Call) unsafe.Pointer {
	if b.operand == inWorkspace {
		return unsafe.Add(call.Workspace.Host(), b.offset)
	}
	return call.Args[b.operand].Host()
}

// A stage is a round of tasks.
type stage struct {
	tasks int
	run   host.Task
}

func plan(m *host.Machine, d *op.Pool) *backend.Plan {
	p := &backend.Plan{}
	elements := func(size [2]int) int { return d.N * size[0] * size[1] * d.Channels }
	reserve := func(size [2]int) buffer {
		b := buffer{inWorkspace, p.Workspace}
		p.Workspace += op.RoundUp(elements(size)*d.Type.Wide().Size(), 64)
		return b
	}
	input, result, srcSize, dstSize := buffer{operand: op.PoolX}, buffer{operand: op.PoolY}, d.In, d.Out
	if d.Backward {
		input, result, srcSize, dstSize = result, input, dstSize, srcSize
	}
	var stages []stage
	src, dst := input, result
	if d.Type.IsHalf() {
		src, dst = reserve(srcSize), reserve(dstSize)
		stages = append(stages, convert(m.ISA, input, src, d.Type, op.Float32, elements(srcSize)))
	}

	kernels := chooseKernels(m.ISA, d)
	kernel, divisors := kernels.average, [2]int{1, 1}
	switch {
	case !d.Average && d.Backward:
		kernel = kernels.route
	case !d.Average:
		kernel = kernels.maximum
	case d.Backward:
		rows, cols := sweep.Scaling(&d.Window, 0, d.Divisor), sweep.Scaling(&d.Window, 1, d.Divisor)
		if len(rows.Runs) == 1 && len(cols.Runs) == 1 {
			divisors = [2]int{rows.Runs[0].Divisor, cols.Runs[0].Divisor}
		} else { // The divisors differ, so they cannot wait until after the sum.
			scaled := reserve(srcSize)
			stages, src = append(stages, newPass(m, d, kernel, src, scaled, rows, cols)), scaled
		}
	}
	var axes [2]sweep.Axis
	for i := range axes {
		switch {
		case d.Backward:
			axes[i] = sweep.Backward(&d.Window, i, divisors[i])
		case d.Average:
			axes[i] = sweep.Forward(&d.Window, i, d.Divisor)
		default:
			axes[i] = sweep.Forward(&d.Window, i, nil)
		}
	}
	stages = append(stages, newPass(m, d, kernel, src, dst, axes[0], axes[1]))

	if d.Type.IsHalf() {
		stages = append(stages, convert(m.ISA, dst, result, op.Float32, d.Type, elements(dstSize)))
	}
	p.Run = func(s backend.Stream, call *backend.Call) error {
		for _, st := range stages {
			host.For(s, st.tasks, st.run, call, 0)
		}
		return nil
	}
	return p
}

func convert(isa host.ISA, src, dst buffer, from, to op.DType, elements int) stage {
	kernel := elementwise.Compile(isa, elementwise.Spec{
		Program: op.Identity.Program(), Compute: op.Float32,
		Types: [op.MaxOperands]op.DType{from, to}, Cols: [op.MaxOperands]int{1, 1},
	})
	return stage{op.CeilDiv(elements, taskElements), func(call *backend.Call, _, _, task int) {
		first := task * taskElements
		block := elementwise.Block{Rows: 1, Cols: min(taskElements, elements-first)}
		block.Ptr[0], block.Ptr[1] = unsafe.Add(src.at(call), first*from.Size()), unsafe.Add(dst.at(call), first*to.Size())
		kernel.Run(&block)
	}}
}
