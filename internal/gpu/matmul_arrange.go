package gpu

import (
	"fmt"
	"slices"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// matrix returns A, B, C or the residual, with its size.
func (p *product) matrix(operand int) (m *op.Matrix, rows, cols int) {
	switch operand {
	case op.MatMulA:
		return &p.A, p.M, p.K
	case op.MatMulB:
		return &p.B, p.K, p.Columns()
	case op.MatMulC:
		return &p.C, p.M, p.N
	default:
		return &p.Residual, p.M, p.N
	}
}

// place moves a matrix to an aligned view.
func (p *product) place(operand int, v view) {
	m, _, _ := p.matrix(operand)
	*m = op.Matrix{Type: v.Type, Row: v.Strides[p.BatchRank], Col: v.Strides[p.BatchRank+1]}
	copy(m.Batch[:], v.Strides[:p.BatchRank])
	p.refs[operand] = v.at
	p.Misaligned &^= 1 << operand
}

// storage describes a matrix as lines of adjacent elements, if it is that.
type storage struct {
	byRow                  bool
	lines, length, leading int
}

func (p *product) storage(operand int) (storage, bool) {
	m, rows, cols := p.matrix(operand)
	if m.Col == 1 && m.Row >= cols {
		return storage{true, rows, cols, m.Row}, true
	}
	return storage{false, cols, rows, m.Col}, m.Row == 1 && m.Col >= rows
}

// alignment is the number of bytes, up to op.VectorBytes, to which each matrix of an operand is aligned.
func (p *product) alignment(operand int) int {
	m, _, _ := p.matrix(operand)
	bits := op.VectorBytes
	if p.Misaligned.Has(operand) {
		bits |= m.Type.Size()
	}
	for _, stride := range m.Batch {
		bits |= stride * m.Type.Size()
	}
	return bits & -bits
}

// inVectors reports whether every line of an operand is whole, aligned vectors.
func (p *product) inVectors(operand int) bool {
	m, _, _ := p.matrix(operand)
	s, ok := p.storage(operand)
	return ok && p.alignment(operand) == op.VectorBytes && (s.length|s.leading)*m.Type.Size()%op.VectorBytes == 0
}

// evenBatch reports whether one stride steps through all of an operand's matrices.
func (p *product) evenBatch(operand int) bool {
	m, _, _ := p.matrix(operand)
	for axis := 1; axis < p.BatchRank; axis++ {
		if m.Batch[axis-1] != m.Batch[axis]*p.Batch[axis] {
			return false
		}
	}
	return true
}

// loopsOverBatch reports whether to give cuBLASLt, which knows one batch axis,
// the longest, and call it for each position of the others. The alternative is
// to copy the operands into an even batch.
func (p *product) loopsOverBatch() bool {
	if p.BatchRank < 2 {
		return false
	}
	const fewCalls, workOfACall = 3, 1 << 29
	longest := slices.Max(p.Batch[:p.BatchRank])
	return p.Batches()/longest <= fewCalls || longest*p.M*p.N*p.K >= workOfACall
}

// suits reports whether cuBLASLt can use an operand where it is.
func (p *product) suits(operand int, padded bool) bool {
	s, ok := p.storage(operand)
	alongK := s.byRow == (operand == op.MatMulA)
	if !p.A.Type.IsFloat() && operand != op.MatMulC && !alongK {
		return false // Its int8 kernels need both inputs to run along K.
	}
	return ok && (!padded || p.inVectors(operand)) && (p.loopsOverBatch() || p.evenBatch(operand))
}

// arrange moves into the workspace the operands that do not suit cuBLASLt, and
// updates p. Padding lengthens K with zeros, and N with columns that nobody reads.
func (b *builder) arrange(p *product, route ltRoute) error {
	original := *p
	moveA, moveB := !p.suits(op.MatMulA, route.padded) || p.A.Type == op.Uint8, !p.suits(op.MatMulB, route.padded)
	if route.split != splitProduct && !p.suits(op.MatMulC, route.padded) {
		return backend.Refuse("cannot write C in its layout")
	}
	if route.padded {
		if moveA || moveB {
			p.K = op.RoundUp(p.K, op.VectorBytes/p.A.Type.Size())
		}
		if route.split == splitProduct {
			p.N = op.RoundUp(p.N, op.VectorBytes/p.A.Type.Size())
		}
		moveA, moveB = moveA || p.K != original.K, moveB || p.K != original.K || p.N != original.N
	}
	if p.A.Type == op.Uint8 {
		p.M++
	}
	if moveA {
		b.moveA(p, &original)
	}
	if moveB {
		b.moveB(p, &original)
	}
	if route.split == splitProduct {
		sums := view{Layout: p.denseBatch(p.sumType(), p.M, p.N)}
		sums.at = b.scratch(sums.Bytes())
		p.place(op.MatMulC, sums)
	}
	return nil
}

func (p *product) denseBatch(t op.DType, rows, cols int) op.Layout {
	return op.Dense(t, append(slices.Clone(p.Batch[:p.BatchRank]), rows, cols)...)
}

// movedLayout is where a copy of an input goes: lines along K, and one matrix if the whole batch shares it.
func (p *product) movedLayout(m op.Matrix, lines int) op.Layout {
	l := p.denseBatch(m.Type, lines, p.K)
	if m.Batch == (op.Dims{}) {
		clear(l.Strides[:p.BatchRank])
	}
	return l
}

// copyRegion narrows dst to src's shape, and both to one matrix where dst shares it.
func copyRegion(dst, src view) (view, view) {
	for axis := range src.Rank - 2 {
		if dst.Strides[axis] == 0 {
			src.Shape[axis] = 1
		}
	}
	dst.Shape = src.Shape
	return dst, src
}

func (b *builder) moveA(p, original *product) {
	moved := view{Layout: p.movedLayout(p.A, p.M)}
	moved.at = b.scratch(moved.Bytes())
	if p.K != original.K {
		b.zero(moved.at, moved.Bytes())
	}
	if moved.Type == op.Uint8 {
		moved.Type = op.Int8
		b.shift(copyRegion(moved, original.view(op.MatMulA)))
	} else {
		b.copyView(copyRegion(moved, original.view(op.MatMulA)))
	}
	p.place(op.MatMulA, moved)
}

// moveB copies B in each call, or once if it is constant.
func (b *builder) moveB(p, original *product) {
	moved, src := view{Layout: p.movedLayout(p.B, p.N)}, original.view(op.MatMulB)
	last := moved.Rank - 1
	moved.Shape[last-1], moved.Shape[last] = p.K, p.N
	moved.Strides[last-1], moved.Strides[last] = 1, p.K
	fill := func(b *builder) {
		if p.K != original.K || p.N != original.N {
			b.zero(moved.at, moved.Bytes())
		}
		b.copyView(copyRegion(moved, src))
	}
	if !p.ConstB {
		moved.at = b.scratch(moved.Bytes())
		fill(b)
		p.place(op.MatMulB, moved)
		return
	}
	packer := &builder{device: b.device}
	moved.at, src.at = operand(0), operand(1)
	fill(packer)
	plan, err := b.finishPacker(packer)
	b.fail(err)
	b.packing = &backend.Packing{
		Operand: op.MatMulB,
		Format:  fmt.Sprint("strides ", moved.Strides[:moved.Rank], " in ", moved.Bytes(), " bytes"),
		Bytes:   moved.Bytes(),
		Run: func(s backend.Stream, packed, original backend.Ptr) error {
			return plan.Run(s, &backend.Call{Args: []backend.Ptr{packed, original}})
		},
	}
	moved.at = p.refs[op.MatMulB]
	p.place(op.MatMulB, moved)
}
