package tenon

import (
	"math/bits"
	"slices"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// elementwise applies a program with one output to broadcast inputs, and puts
// it on the tape. The result lies in memory as its first full-sized input does.
func (s *Scope) elementwise(p *expr.Program, scalars []float64, result op.DType, inputs ...*Tensor) *Tensor {
	y := s.emptyResult(result, inputs)
	var operands [op.MaxOperands]*Tensor
	s.runMap(p, scalars, append(append(operands[:0], inputs...), y)...)
	if n := s.track(y, inputs...); n != nil {
		n.trackProgram(p, slices.Clone(scalars), inputs)
	}
	return y
}

func (s *Scope) emptyResult(t op.DType, inputs []*Tensor) *Tensor {
	var room op.Dims
	shape := room[:0]
	for _, x := range inputs {
		shape = s.broadcastShapes(shape, x.layout.Dims())
	}
	if i := slices.IndexFunc(inputs, func(x *Tensor) bool { return slices.Equal(x.layout.Dims(), shape) }); i >= 0 {
		return s.empty(inputs[i].layout.Packed(t))
	}
	return s.empty(op.Dense(t, shape...))
}

// broadcastShapes returns the shape that both broadcast to, in a's memory.
func (s *Scope) broadcastShapes(a, b []int) []int {
	for i := 1; i <= min(len(a), len(b)); i++ {
		if x, y := a[len(a)-i], b[len(b)-i]; x != y && x != 1 && y != 1 {
			s.fail(ErrShape, "the shapes %v and %v do not broadcast: %d and %d differ, and neither is 1", slices.Clone(a), slices.Clone(b), x, y)
		}
	}
	if extra := len(b) - len(a); extra > 0 {
		a = slices.Insert(a, 0, b[:extra]...)
	}
	for i := 1; i <= len(b); i++ {
		if a[len(a)-i] == 1 {
			a[len(a)-i] = b[len(b)-i]
		}
	}
	return a
}

// trackProgram gives the node of an elementwise result its backward pass. One fused program computes the
// inputs' gradients. An input whose gradient equals the result's, as in a sum, gets that without a copy.
func (n *node) trackProgram(p *expr.Program, scalars []float64, inputs []*Tensor) {
	var computed uint64
	for i, in := range n.inputs {
		if !in.wanted() {
			continue
		}
		if alone := p.Gradient(1 << i); len(alone.Code) > 1 || !alone.Reads(p.Inputs) {
			computed |= 1 << i
		}
	}
	gradient := p.Gradient(computed)
	saved := make([]*Tensor, len(inputs), len(inputs)+1+bits.OnesCount64(computed))
	for i, x := range inputs {
		saved[i] = n.saveIf(gradient.Reads(i), x)
	}
	n.backward = func(s *Scope, dy *Tensor) {
		operands := append(saved, dy)
		for range gradient.Outputs {
			operands = append(operands, s.empty(n.layout))
		}
		if computed != 0 {
			s.runMap(gradient, scalars, operands...)
		}
		results := operands[len(saved)+1:]
		for i, in := range n.inputs {
			g := dy
			if computed>>i&1 != 0 {
				g, results = results[0], results[1:]
			}
			s.give(in, g)
		}
	}
}

// runMap runs a program over its inputs and then its outputs. The inputs
// broadcast to the outputs' shape, and those that it does not read may be nil.
func (s *Scope) runMap(p *expr.Program, scalars []float64, operands ...*Tensor) {
	s.runGuardedMap(p, scalars, false, operands)
}

func (s *Scope) runGuardedMap(p *expr.Program, scalars []float64, guarded bool, operands []*Tensor) {
	var a arguments
	shape, layouts := operands[p.Inputs].layout.Dims(), s.run.layouts[:len(operands)]
	for i, t := range operands {
		if i < p.Inputs && !p.Reads(i) {
			continue
		}
		if layouts[i] = t.layout; !slices.Equal(t.layout.Dims(), shape) {
			layouts[i] = s.broadcastTo(t, shape)
		}
		a.set(i, t, i >= p.Inputs)
	}
	var d op.Map
	d.Init(p, layouts)
	d.Guarded, d.Misaligned = guarded, s.misaligned(&a)
	if d.Len() == 0 {
		s.validate(d)
		return
	}
	launch(s, &d, op.FamilyMap, &a, scalars...)
}

func (s *Scope) copyInto(dst, src *Tensor) { s.runMap(copyProgram, nil, src, dst) }

func (s *Scope) addInto(dst, src *Tensor) { s.runMap(addProgram, nil, dst, src, dst) }

func (s *Scope) fill(dst *Tensor, v float64) { s.runMap(fillProgram, []float64{v}, dst) }

// copyOf returns a copy of x with the layout l, which the tape does not know.
func (s *Scope) copyOf(x *Tensor, l op.Layout) *Tensor {
	y := s.empty(l)
	s.copyInto(y, x)
	return y
}

func (s *Scope) full(l op.Layout, v float64) *Tensor {
	y := s.empty(l)
	s.fill(y, v)
	return y
}
