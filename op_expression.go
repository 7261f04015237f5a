package tenon

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/internal/op"
)

func init() {
	hook.Express = func(scope any, e *hook.Expression) any {
		s, inputs := scope.(*Scope), tensorsOf(e.Inputs)
		defer s.takeTurn().end()
		s.begin("fuse", inputs...)
		if e.Err != nil {
			s.fail(ErrArgument, "%w", e.Err)
		}
		return s.express(e, inputs)
	}
	hook.Epilogue = func(e *hook.Expression) any { return option{optExpression, func(s *settings) { s.expression = e }} }
}

func tensorsOf(list []any) []*Tensor {
	tensors := make([]*Tensor, len(list))
	for i, t := range list {
		tensors[i], _ = t.(*Tensor)
	}
	return tensors
}

// commonFloat is the narrowest type that holds the values of all the float tensors, or float32 if there is none.
func commonFloat(tensors []*Tensor) (common op.DType) {
	for _, x := range tensors {
		if t := x.layout.Type; t.IsFloat() && t.Size() > common.Size() {
			common = t
		} else if t.IsHalf() && common.IsHalf() && t != common {
			common = op.Float32
		}
	}
	return cmp.Or(common, op.Float32)
}

// typedProgram returns the program that keeps p's float32 parts in float32, where an input or a
// cast has the kernel compute in float64. first is the type of the first input, and others are the rest.
func typedProgram(p *expr.Program, first op.DType, others []*Tensor) *expr.Program {
	var singles, doubles uint64
	for i := range 1 + len(others) {
		t := first
		if i > 0 {
			t = others[i-1].layout.Type
		}
		if t.Size() >= 4 && t != op.Float32 {
			doubles |= 1 << i
		} else if t.IsFloat() {
			singles |= 1 << i
		}
	}
	if doubles == 0 && p.FloatBits < 64 {
		return p
	}
	return p.Mixed(singles, doubles)
}

// express is elementwise for a user's expression, which may have several results.
func (s *Scope) express(e *hook.Expression, inputs []*Tensor) []*Tensor {
	results := make([]*Tensor, len(e.Types))
	for i, t := range e.Types {
		results[i] = s.emptyResult(cmp.Or(t, commonFloat(inputs)), inputs)
	}
	if p := typedProgram(e.Program, inputs[0].layout.Type, inputs[1:]); p != e.Program {
		e = &hook.Expression{Program: p, Scalars: e.Scalars}
	}
	s.runMap(e.Program, e.Scalars, slices.Concat(inputs, results)...)
	n, setBackward := s.trackAll(results, inputs)
	if n == nil {
		return results
	}
	var wanted uint64
	for i, in := range n.inputs {
		if in.wanted() {
			wanted |= 1 << i
		}
	}
	saved, whole, layout := make([]*Tensor, len(inputs)), e.Program.Gradient(wanted), results[0].layout
	for i, x := range inputs {
		saved[i] = n.saveIf(whole.Reads(i), x)
	}
	setBackward(func(s *Scope, dy []*Tensor) {
		for left := wanted; left != 0; {
			left = s.giveExpressionGradients(n, e, slices.Concat(saved, dy), &layout, left)
		}
	})
	return results
}

// giveExpressionGradients computes as many of the wanted gradients as one pass has room for, and returns the rest.
func (s *Scope) giveExpressionGradients(n *node, e *hook.Expression, operands []*Tensor, result *op.Layout, wanted uint64) (left uint64) {
	var unused uint64
	for i, dy := range operands[e.Program.Inputs:] {
		if dy == nil {
			unused |= 1 << i
		}
	}
	var targets []target
	for left = wanted; left != 0 && len(operands) < op.MaxOperands; left &= left - 1 {
		to := n.inputs[bits.TrailingZeros64(left)]
		t := to.layout.Type
		if to.layout.Len() != result.Len() {
			t = t.Wide() // It is still to be summed.
		}
		targets, operands = append(targets, to), append(operands, s.empty(result.Packed(t)))
	}
	s.runMap(e.Program.PartialGradient(wanted&^left, unused), e.Scalars, operands...)
	for i, g := range operands[len(operands)-len(targets):] {
		s.give(targets[i], g)
	}
	return left
}

// An epilogue is an expression of a product's or a convolution's result, or none.
type epilogue struct {
	*hook.Expression
	operands []*Tensor // after the result
	result   op.DType
}

// admitEpilogue checks the options' expression, if they have one, against the result.
func (s *Scope) admitEpilogue(o *settings, t op.DType, shape []int) epilogue {
	e := epilogue{Expression: o.expression, result: t}
	switch {
	case e.Expression == nil:
		return e
	case e.Err != nil:
		s.fail(ErrArgument, "%w", e.Err)
	case !t.IsFloat():
		s.fail(ErrType, "an expression needs a result of a float type, not %v", t)
	case cmp.Or(e.Types[0], t) != t:
		s.fail(ErrType, "the expression gives %v, but an epilogue keeps the result's type, %v", e.Types[0], t)
	}
	e.operands = tensorsOf(e.Inputs[1:])
	for _, x := range e.operands {
		s.admit(x)
		s.broadcastTo(x, shape)
	}
	return e
}

// fuses reports whether a descriptor can hold the expression. Its one operand would take the residual's place.
func (e epilogue) fuses(o *settings, t op.DType) bool {
	return e.Program.FloatBits <= 8*t.Wide().Size() &&
		(len(e.operands) == 0 || len(e.operands) == 1 && o.residual == nil && e.operands[0].layout.Type == t)
}

func (e epilogue) fuse(o *settings) (custom *expr.Program, scalars []float64) {
	if len(e.operands) == 1 {
		o.residual = e.operands[0]
	}
	return typedProgram(e.Program, e.result, e.operands), e.Scalars[1:]
}

// applyEpilogue is the pass of its own for an expression that was not fused.
func (s *Scope) applyEpilogue(e epilogue, y *Tensor) *Tensor {
	typed := *e.Expression
	typed.Types = []op.DType{y.layout.Type}
	return s.express(&typed, append([]*Tensor{y}, e.operands...))[0]
}
