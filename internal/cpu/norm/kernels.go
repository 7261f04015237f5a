package norm

import (
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// The means of a row that a norm needs, with c = x − centre and g = dy·weight.
const (
	momentSquare   = iota // c²
	momentRest            // c
	momentDot             // g·c, backward
	momentGradient        // g, backward
	moments
)

type kernels struct {
	sum, moments, write rowwise.Kernel
	momentCount         int
}

// A builder is a kernel with the inputs that all of them start with.
type builder struct {
	*rowwise.Builder
	x, centred *expr.Expr
	weighted   func(*expr.Expr) *expr.Expr
}

func newBuilder(isa host.ISA, d *op.Norm) builder {
	b := builder{Builder: rowwise.New(isa, d.Type)}
	x, weight, centre := b.Dense(d.Type), b.Dense(d.WeightType), b.PerRow()
	b.x, b.centred, b.weighted = x, x.Sub(centre), weight.Mul
	if d.RMS {
		b.centred = x
	}
	if !d.Weight {
		b.weighted = func(e *expr.Expr) *expr.Expr { return e }
	}
	return b
}

func compile(isa host.ISA, d *op.Norm) (k kernels) {
	b := newBuilder(isa, d)
	b.Dense(d.Type)
	k.sum = b.Sum(b.x).Compile()

	b = newBuilder(isa, d)
	c, g := b.centred, b.weighted(b.Dense(d.Type))
	switch {
	case d.Backward:
		k.momentCount = moments
	case d.RMS:
		k.momentCount = momentSquare + 1
	default:
		k.momentCount = momentRest + 1
	}
	k.moments = b.Sum([]*expr.Expr{c.Mul(c), c, g.Mul(c), g}[:k.momentCount]...).Compile()
	k.write = compileWrite(isa, d)
	return k
}

func compileWrite(isa host.ISA, d *op.Norm) rowwise.Kernel {
	b := newBuilder(isa, d)
	scale, shift := b.PerRow(), b.PerRow()
	unit := b.centred.Mul(scale).Add(shift)
	b.Prefetch(d.Type)
	if !d.Backward {
		y, bias := b.weighted(unit), b.Dense(d.WeightType)
		if d.Bias {
			y = y.Add(bias)
		}
		return b.Store(d.Type, y).Compile()
	}
	b.Prefetch(d.Type)
	dy, slope, offset := b.Dense(d.Type), b.PerRow(), b.PerRow()
	dx, before, weightSums, biasSums := unit.Mul(slope).Add(b.weighted(dy).Add(offset)).Mul(scale), b.Dense(d.Type), b.Wide(), b.Wide()
	if d.XGrad == op.InOut {
		dx = dx.Add(before)
	}
	b.Store(d.Type, dx)
	if d.WeightGrad != op.Absent || d.BiasGrad != op.Absent {
		b.Keep(dy.Mul(unit).Add(weightSums), dy.Add(biasSums))
	}
	return b.Compile()
}
