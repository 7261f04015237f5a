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
	m.Register(op.FamilyConv, (&machine{m, serverBlocking}).algorithms()...)
}

type machine struct {
	*host.Machine
	blocking
}

func (m *machine) algorithms() []backend.Algorithm {
	algorithm := func(name string, plan func(*machine, op.Conv) (*backend.Plan, error)) backend.Algorithm {
		return backend.For(name, func(d op.Conv) (*backend.Plan, error) { return plan(m, d) })
	}
	var first []backend.Algorithm
	if m.Tiles {
		first = append(first, algorithm("amx", planAMX))
	}
	return append(first,
		algorithm("depthwise-rows", planDepthwiseRows),
		algorithm("depthwise", planDepthwise),
		algorithm("depthwise-patches", planDepthwisePatches),
		algorithm("narrow-groups", planNarrowGroups),
		algorithm("dots", planDots),
		algorithm("winograd-4x4", planWinograd(4)),
		algorithm("winograd-2x2", planWinograd(2)),
		algorithm("winograd-line", planWinogradLine),
		algorithm("clipped", planClipped),
		algorithm("indirect", planIndirect),
	)
}

// planNarrowGroups fills each vector with several groups, where planIndirect would leave most lanes empty.
func planNarrowGroups(m *machine, d op.Conv) (*backend.Plan, error) {
	p := newProblem(m, d, true)
	switch {
	case p.kernels.grouped == nil:
		return nil, backend.Refuse("has no kernel for %v on %v", d.Type, m.ISA)
	case d.Groups == 1 || p.groupWidth() == 1 || p.groupWidth() >= p.lanes || p.lanes%p.groupWidth() != 0 || p.depth > p.groupWidth():
		return nil, backend.Refuse("needs several groups that each make 2, 4 or 8 channels, under a vector, from no more than that")
	}
	return planDirect(p), nil
}

func planIndirect(m *machine, d op.Conv) (*backend.Plan, error) {
	return planDirect(newProblem(m, d, false)), nil
}

func planDirect(p *problem) *backend.Plan {
	if p.Pass == op.ConvFilterGrad {
		return planFilterGrad(p)
	}
	return planImagePass(p)
}
