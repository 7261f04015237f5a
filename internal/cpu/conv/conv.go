// Package conv computes convolutions and their gradients on the CPU.
//
// Every algorithm cuts the images into tiles, copies the pixels that a tile
// reads into a small padded patch, and hands the patch to one kernel: a matrix
// product whose left operand is addressed through two tables, the offset of
// each pixel plus the offset of each tap and channel. The filter gradient is
// the same product with the two tables exchanged.
package conv

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the convolution algorithms to a machine.
func Register(m *host.Machine) {
	algorithm := func(name string, plan func(*host.Machine, op.Conv) (*backend.Plan, error)) backend.Algorithm {
		return backend.For(name, func(d op.Conv) (*backend.Plan, error) { return plan(m, d) })
	}
	m.Register(op.FamilyConv,
		algorithm("depthwise", planDepthwise),
		algorithm("depthwise-patches", planDepthwisePatches),
		algorithm("winograd-4x4", planWinograd(4)),
		algorithm("winograd-2x2", planWinograd(2)),
		algorithm("indirect", planIndirect),
	)
}

func planIndirect(m *host.Machine, d op.Conv) (*backend.Plan, error) {
	return planDirect(newProblem(m, d, false)), nil
}

func planDirect(p *problem) *backend.Plan {
	if p.Pass == op.ConvFilterGrad {
		return planFilterGrad(p)
	}
	return planImagePass(p)
}
