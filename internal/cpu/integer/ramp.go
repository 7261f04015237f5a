package integer

import (
	"math"

	"github.com/tenon/tenon/internal/expr"
)

// This file finds the roundings to bytes in an epilogue's program, for which there are kernels.

// A ramp is the function clamp(weights[0]·input 0 + weights[1]·input 1 + constant, low, high).
type ramp struct {
	weights             [2]float64
	constant, low, high float64
}

func line(first, second, constant float64) *ramp {
	return &ramp{[2]float64{first, second}, constant, math.Inf(-1), math.Inf(1)}
}

func (r *ramp) isLine() bool { return math.IsInf(r.low, -1) && math.IsInf(r.high, 1) }

func (r *ramp) isConstant() bool { return r.weights == [2]float64{} && r.isLine() }

// scaled returns r · factor + term, or nil unless the factor is positive.
func (r *ramp) scaled(factor, term float64) *ramp {
	const most = 1e20            // No float32 computed from such numbers and bytes overflows.
	const mostConstant = 1 << 16 // A program may add a larger one to round a value, which folding would undo.
	s := &ramp{[2]float64{r.weights[0] * factor, r.weights[1] * factor}, r.constant*factor + term, r.low*factor + term, r.high*factor + term}
	if factor > 1/most && max(s.weights[0], s.weights[1]) < most && math.Abs(s.constant) < mostConstant {
		return s
	}
	return nil
}

// applyToRamps returns the result of a primitive, or nil unless that is a ramp.
func applyToRamps(primitive expr.Op, x, y *ramp) *ramp {
	if primitive == expr.OpReLU {
		primitive, y = expr.OpMax, line(0, 0, 0)
	}
	switch {
	case primitive == expr.OpFloat32 || x == nil:
		return x
	case y == nil || primitive.Row().Arity != 2:
		return nil
	case x.isConstant() && primitive != expr.OpSub && primitive != expr.OpDiv:
		x, y = y, x
	}
	switch k := y.constant; {
	case primitive == expr.OpAdd && x.isLine() && y.isLine():
		return line(x.weights[0]+y.weights[0], x.weights[1]+y.weights[1], x.constant).scaled(1, k)
	case !y.isConstant():
	case primitive == expr.OpAdd:
		return x.scaled(1, k)
	case primitive == expr.OpSub:
		return x.scaled(1, -k)
	case primitive == expr.OpMul || primitive == expr.OpRoundedMul:
		return x.scaled(k, 0)
	case primitive == expr.OpDiv:
		return x.scaled(1/k, 0)
	case primitive == expr.OpMax:
		return &ramp{x.weights, x.constant, max(x.low, k), max(x.high, k)}
	case primitive == expr.OpMin:
		return &ramp{x.weights, x.constant, min(x.low, k), min(x.high, k)}
	}
	return nil
}

// findRamps returns the ramp that each instruction computes, or nil where it computes something else.
func findRamps(p *expr.Program) []*ramp {
	ramps := make([]*ramp, len(p.Code))
	for at, in := range p.Code {
		switch in.Op {
		case expr.OpInput:
			ramps[at] = line(float64(1-in.Index), float64(in.Index), 0)
		case expr.OpConst:
			ramps[at] = line(0, 0, float64(float32(in.Value())))
		case expr.OpScalar:
		case expr.OpSelect: // This is how clamp spells each of its bounds.
			test, x, bounded := p.Code[in.Args[0]], in.Args[1], p.Code[in.Args[2]]
			bound := bounded.Args[1]
			if test.Op == expr.OpLessEqual && bounded.Args[0] == x &&
				(bounded.Op == expr.OpMax && test.Args == [3]int{bound, x} || bounded.Op == expr.OpMin && test.Args == [3]int{x, bound}) {
				ramps[at] = ramps[in.Args[2]]
			}
		default:
			ramps[at] = applyToRamps(in.Op, ramps[in.Args[0]], ramps[in.Args[1]])
		}
	}
	return ramps
}

// A roundedRamp is round(ramp) + zero, which takes at most 256 values. Its bounds are whole.
type roundedRamp struct {
	ramp
	zero float64
}

// findRounded returns the rounded ramp that an instruction computes, or nil.
func findRounded(p *expr.Program, at int) *roundedRamp {
	const most = 1 << 10
	var r roundedRamp
	in, least, greatest := p.Code[at], float64(-most), float64(most)
	for ; in.Op == expr.OpUint8 || in.Op == expr.OpInt8; in = p.Code[in.Args[0]] {
		if in.Op == expr.OpUint8 {
			least, greatest = max(least, 0), min(greatest, math.MaxUint8)
		} else {
			least, greatest = max(least, math.MinInt8), min(greatest, math.MaxInt8)
		}
	}
	if term := p.Code[in.Args[1]]; in.Op == expr.OpAdd && term.Op == expr.OpConst {
		in, r.zero = p.Code[in.Args[0]], term.Value()
	}
	inner := findRamps(p)[in.Args[0]]
	if in.Op != expr.OpRound || inner == nil || inner.weights[0] <= 0 {
		return nil
	}
	r.ramp = ramp{inner.weights, inner.constant, math.RoundToEven(inner.low), math.RoundToEven(inner.high)}
	if r.zero == math.Trunc(r.zero) && math.Abs(r.zero) <= most && r.low+r.zero >= least && r.high+r.zero <= greatest && r.high-r.low <= math.MaxUint8 {
		return &r
	}
	return nil
}

// onlyScales reports whether the ramp is a multiple of the first input, within its bounds.
func (r *ramp) onlyScales() bool { return r.weights[1] == 0 && r.constant == 0 }

// afterFirstByte cuts a program at its first cast to a byte. It returns what is cast, and the rest of the program with that
// byte as its first input. Both are nil unless the byte is a rounded multiple of the first input, which nothing else reads.
func afterFirstByte(p *expr.Program) (first *roundedRamp, rest *expr.Program) {
	const unrounded = 2 // the input that stands for the old first one
	nodes := make([]*expr.Expr, len(p.Code))
	for at, in := range p.Code {
		switch {
		case in.Op == expr.OpScalar:
			return nil, nil
		case in.Op == expr.OpInput:
			nodes[at] = expr.Input(unrounded - in.Index)
		case in.Op == expr.OpConst:
			nodes[at] = expr.Const(in.Value())
		case first == nil && (in.Op == expr.OpUint8 || in.Op == expr.OpInt8):
			if first, nodes[at] = findRounded(p, at), expr.Input(0); first == nil || !first.onlyScales() {
				return nil, nil
			}
		default:
			nodes[at] = expr.Apply(in.Op, []*expr.Expr{nodes[in.Args[0]], nodes[in.Args[1]], nodes[in.Args[2]]}[:in.Op.Row().Arity]...)
		}
	}
	if rest = p.Compile(unrounded+1, nodes[p.Outputs[0]]); first == nil || rest.Reads(unrounded) {
		return nil, nil
	}
	return first, rest
}
