package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// A productGrad is the backward pass of one product.
type productGrad struct {
	a, b                         *Tensor // saved, each if the other's gradient is wanted
	toA, toB, toBias, toResidual target
	alpha                        float64
	inputType                    op.DType // the wider of the operands' types
}

// trackProduct puts a product that has run on the tape.
func (s *Scope) trackProduct(p *product) {
	n := s.track(p.c, p.a, p.b, p.bias, p.residual)
	if n == nil {
		return
	}
	g := &productGrad{
		toA: n.inputs[0], toB: n.inputs[1], toBias: n.inputs[2], toResidual: n.inputs[3],
		alpha: p.alpha, inputType: p.a.layout.Type,
	}
	if p.b.layout.Type == op.Float32 {
		g.inputType = op.Float32
	}
	// The weight's and the bias's gradients come from one pass, which is fastest if they share a type.
	if toB, toBias := g.toB.beforeCast(), g.toBias.beforeCast(); toB.param != nil && (toBias.param != nil || !toBias.wanted()) {
		g.toB, g.toBias = toB, toBias
	}
	g.a, g.b = n.saveIf(g.toB.wanted(), p.a), n.saveIf(g.toA.wanted(), p.b)
	if p.Activation != op.Identity {
		aux := n.save(p.aux)
		n.activation = &fusedActivation{kind: p.Activation, value: aux, aux: aux}
		if p.Activation == op.ReLU {
			n.activation.value = n.save(p.c)
		}
	}
	n.backward = func(s *Scope, dy *Tensor) { g.run(s, s.throughActivation(n, dy)) }
}

// beforeCast returns the float32 parameter that a target is a half-precision copy of, or else the target. A product can write that gradient directly.
func (t target) beforeCast() target {
	if t.node == nil || !t.node.narrowsParameter || len(t.node.inputs) == 0 {
		return t
	}
	return t.node.inputs[0]
}

func (g *productGrad) run(s *Scope, dz *Tensor) {
	s.give(g.toResidual, dz)
	// The products need one type, and are slow on a broadcast gradient, such as a sum's.
	narrow := dz
	if last := dz.Rank() - 1; dz.layout.Type != g.inputType || dz.layout.Strides[last] != 1 && dz.layout.Strides[last-1] != 1 || dz.layout.RepeatsElements() {
		narrow = s.copyOf(dz, op.Dense(g.inputType, dz.layout.Dims()...))
	}
	if g.toA.wanted() {
		g.forA(s, narrow)
	}
	fuseBias := g.toBias.wanted() && g.toB.wanted() && g.toB.layout.Rank == 2 && dz.layout.Type == g.inputType && g.canWrite(g.toBias)
	if g.toB.wanted() {
		g.forB(s, narrow, fuseBias)
	}
	if !fuseBias {
		s.give(g.toBias, dz)
	}
}

// forA gives dz·bᵀ to a, times the derivative of the activation that made a if it can.
func (g *productGrad) forA(s *Scope, dz *Tensor) {
	p := g.product(dz, s.transposeLast(g.b))
	p.constB = p.b.Rank() == 2 && s.isConstant(p.b, g.toB.wanted())
	shape := append(slices.Clone(dz.layout.Dims()[:dz.Rank()-1]), p.b.Dim(-1))
	if act := g.toA.soleActivation(); act != nil && act.aux != nil && g.canWrite(g.toA) && slices.Equal(shape, g.toA.layout.Dims()) {
		p.Activation, p.Aux, p.aux, act.applied = act.kind, op.AuxGrad, act.aux, true
	}
	g.give(s, g.toA, &p, shape)
}

// forB gives aᵀ·dz to b and, if asked, the sum of dz's rows to the bias.
func (g *productGrad) forB(s *Scope, dz *Tensor, withBias bool) {
	a := g.a
	if g.toB.layout.Rank == 2 { // The sum over the batch joins the sum over the rows.
		a, dz = s.flattenRows(a), s.flattenRows(dz)
	}
	p := g.product(s.transposeLast(a), dz)
	if withBias {
		p.sumOf = op.SumB
		p.sum, p.sumAccumulate = s.gradBuffer(g.toBias)
	}
	g.give(s, g.toB, &p, append(slices.Clone(dz.layout.Dims()[:dz.Rank()-2]), a.Dim(-1), dz.Dim(-1)))
}

func (g *productGrad) product(a, b *Tensor) product {
	return product{a: a, b: b, alpha: g.alpha, Epilogue: op.Epilogue{Scaled: g.alpha != 1}}
}

// canWrite reports whether the backward products can write a gradient's type. Those of float32 cannot write a half type.
func (g *productGrad) canWrite(to target) bool { return to.layout.Type.Size() >= g.inputType.Size() }

// give runs p, whose result has the given shape, straight into a gradient. Only an
// operand that was broadcast, or a half one that met float32, needs a temporary.
func (g *productGrad) give(s *Scope, to target, p *product, shape []int) {
	if !slices.Equal(shape, to.layout.Dims()) || !g.canWrite(to) {
		p.c = s.empty(op.Dense(to.layout.Type.Wide(), shape...))
		s.runProduct(p)
		s.give(to, p.c)
		return
	}
	p.c, p.Accumulate = s.gradBuffer(to)
	// A layer's weight lies transposed: computing the transpose writes whole rows.
	if l, last := &p.c.layout, p.c.Rank()-1; p.Aux == op.AuxNone && l.Strides[last] > l.Strides[last-1] {
		p.a, p.b, p.c, p.constB = s.transposeLast(p.b), s.transposeLast(p.a), s.transposeLast(p.c), false
		if p.sumOf == op.SumB {
			p.sumOf = op.SumA
		}
	}
	s.runProduct(p)
}

func (s *Scope) transposeLast(t *Tensor) *Tensor { return s.transpose(t, t.Rank()-2, t.Rank()-1) }

func (s *Scope) flattenRows(t *Tensor) *Tensor {
	return s.reshape(t, op.Product(t.layout.Dims()[:t.Rank()-1]), t.Dim(-1))
}
