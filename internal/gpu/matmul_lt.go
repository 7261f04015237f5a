package gpu

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// ltRanks is how many of cuBLASLt's suggestions are algorithms of ours.
const ltRanks = 6

// A fusion says how much of a product's other work to hand to cuBLASLt.
type fusion uint8

const (
	fuseBest  fusion = iota // what is usually quickest
	fuseMost                // all that it can take
	fuseLeast               // none of the activation or the sum
)

// An ltChoice is one way to build a plan around cuBLASLt.
type ltChoice struct {
	rank        int // in cuBLASLt's own order
	fusion      fusion
	noWorkspace bool
}

// A split divides the epilogue between cuBLASLt and a finishing pass.
type split uint8

const (
	splitNowhere    split = iota // cuBLASLt does it all
	splitActivation              // it does the linear part, and we activate in place
	splitProduct                 // it writes wide sums to the workspace, and we do the rest
)

// An ltRoute is a split, with whether cuBLASLt also makes the sum and whether its operands are padded.
type ltRoute struct {
	split       split
	sum, padded bool
}

func (c ltChoice) plan(b *builder, p product) error {
	if p.M == 0 || p.N == 0 || p.K == 0 {
		return backend.Refuse("needs sizes above 0")
	}
	if p.MixesTypes() {
		return errMixedTypes
	}
	if _, err := b.startLt(); err != nil {
		return err
	}
	if p.Activation == op.Identity && p.Sum == op.SumNone && !p.HasBias && c.fusion != fuseBest {
		return backend.Refuse("needs a bias, an activation or a sum")
	}
	var err error
	for _, route := range c.routes(&p) {
		// The first suggestion settles the route, so that every rank refers to the same list.
		first, before := c, *b
		first.rank = 0
		if err = b.try(func(b *builder) error { return first.follow(b, p, route) }); err == nil && c.rank > 0 {
			*b = before
			return c.follow(b, p, route)
		}
		if !isRefusal(err) {
			break
		}
	}
	return err
}

// routes lists the ways to run p, best first.
func (c ltChoice) routes(p *product) (routes []ltRoute) {
	splits := []split{splitNowhere, splitActivation, splitProduct}
	fuseSum := p.Sum != op.SumNone
	switch c.fusion {
	case fuseLeast:
		if fuseSum = false; p.Activation != op.Identity || p.Sum == op.SumNone {
			splits = splits[1:]
		}
	case fuseBest:
		// For a sum or a gradient, cuBLASLt mostly launches a second kernel too. Ours is the quicker for half types.
		fuseSum = fuseSum && !p.A.Type.IsHalf()
		if p.A.Type.IsHalf() && p.Aux == op.AuxGrad {
			splits = splits[1:]
		}
	}
	paddings := []bool{false, true}
	if !p.A.Type.IsFloat() || paddingPays(p) && !c.noWorkspace {
		paddings = paddings[1:]
	}
	for _, padded := range paddings {
		if fuseSum {
			routes = append(routes, ltRoute{splitNowhere, true, padded})
		}
		for _, s := range splits {
			routes = append(routes, ltRoute{s, false, padded})
		}
	}
	return routes
}

// ltPasses counts cuBLASLt's kernels for p. For some epilogues it launches a second one of its own.
func ltPasses(p *product) int {
	return 1 + oneIf(p.Sum != op.SumNone || p.Activation == op.ReLU && p.Aux == op.AuxGrad)
}

// paddingPays reports whether copies that align the operands cost less than cuBLASLt's kernels
// for unaligned ones lose, which is more of the tensor cores' speed the less aligned they are.
func paddingPays(p *product) bool {
	const sidePerByte, leastWork = 32, 1 << 29
	steps := op.VectorBytes
	for _, operand := range []int{op.MatMulA, op.MatMulB, op.MatMulC} {
		s, _ := p.storage(operand)
		steps |= p.alignment(operand) | s.leading*p.A.Type.Size()
	}
	leastSide := sidePerByte * min(steps&-steps, op.VectorBytes/2)
	return (p.A.Type.IsHalf() || p.TF32) && min(p.M, p.N, p.K) >= leastSide && p.M*p.N*p.K*p.Batches() >= leastWork
}

// follow adds one route's steps to the plan, or refuses.
func (c ltChoice) follow(b *builder, p product, route ltRoute) error {
	core := p                                  // what cuBLASLt computes
	core.ConstB = p.ConstB && p.Sum != op.SumB // The sum reads B as the caller laid it out.
	if !route.sum {
		core.Sum = op.SumNone
	}
	var rest op.Epilogue
	switch route.split {
	case splitActivation:
		if p.Activation == op.Identity || p.Accumulate || p.C.Type == op.Float16 && p.Activation != op.ReLU {
			// A sum beyond float16's range may still have an activation within it.
			return backend.Refuse("cannot activate in place")
		}
		core.Activation, core.Aux = op.Identity, op.AuxNone
		rest = op.Epilogue{Activation: p.Activation, Aux: p.Aux}
		if aux := p.view(op.MatMulAux); p.Aux == op.AuxSave && p.AuxType == p.C.Type {
			core.place(op.MatMulC, aux)
			rest.Aux = op.AuxNone
		} else if p.Aux == op.AuxSave && p.AuxType != op.Bit {
			return backend.Refuse("cannot activate in place")
		}
	case splitProduct:
		core.Epilogue, rest = op.Epilogue{}, p.Epilogue
	}
	if p.A.Type == op.Uint8 && route.split != splitProduct {
		return backend.Refuse("must correct the sums of uint8")
	}
	if err := b.arrange(&core, route); err != nil {
		return err
	}
	if c.noWorkspace && (b.peak > 0 || b.packing != nil) {
		return backend.Refuse("needs a workspace to rearrange the operands or to finish the sums")
	}
	if err := b.callLt(core, c); err != nil {
		return err
	}
	b.passes += ltPasses(&core)
	if route.split != splitNowhere {
		sums := core.view(op.MatMulC)
		sums.Shape = p.view(op.MatMulC).Shape
		if p.A.Type == op.Uint8 {
			b.undoShift(sums)
		}
		b.finishProduct(&p, sums, rest)
	}
	if !route.sum {
		b.sumOverK(&p, !c.noWorkspace)
	}
	return nil
}

// cuBLASLt has no uint8, so we give it A − 128 and one more row, of ones. That
// row of the result holds B's column sums, and 128 times those puts the rest right.
var (
	shiftProgram   = expr.Compile(1, expr.Input(0).Sub(expr.Const(128)))
	onesProgram    = expr.Compile(0, expr.Const(1))
	unshiftProgram = expr.Compile(2, expr.Input(0).Add(expr.Input(1).Times(128)))
)

// rowAfter returns the row that follows each matrix of v, repeated to v's shape.
func rowAfter(v view) view {
	rows := v.Rank - 2
	v.at = v.at.plus(v.Shape[rows] * v.Strides[rows] * v.Type.Size())
	v.Strides[rows] = 0
	return v
}

func (b *builder) shift(dst, src view) {
	b.apply(shiftProgram, src, dst)
	ones := rowAfter(dst)
	ones.Shape[ones.Rank-2] = 1
	b.apply(onesProgram, ones)
}

func (b *builder) undoShift(sums view) { b.apply(unshiftProgram, sums, rowAfter(sums), sums) }
