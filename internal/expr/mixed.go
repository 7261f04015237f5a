package expr

// A precision is the float type that a value calls for. Of two, the greater wins.
type precision uint8

const (
	// anyPrecision is that of numbers, truth values and small integers, which take on their reader's.
	anyPrecision precision = iota
	singlePrecision
	doublePrecision
)

// Mixed returns a program that, computed in float64, gives each float32 part of p the value
// that float32 arithmetic gives it. singles is the set of the inputs that call for float32 (bit i
// for input i), and doubles that of the inputs that call for float64.
//
// An operation is in float32 if an operand calls for that and none calls for float64. Its result
// is rounded, and so are the numbers that it reads. For +, −, ·, / and sqrt that is exact.
func (p *Program) Mixed(singles, doubles uint64) *Program {
	key := [2]uint64{singles, doubles}
	if known, ok := p.mixed.Load(key); ok {
		return known.(*Program)
	}
	operands := p.precisions(singles, doubles)
	var built [doublePrecision + 1]map[int]*Expr
	built[singlePrecision], built[doublePrecision] = map[int]*Expr{}, map[int]*Expr{}
	var build func(at int, reader precision) *Expr
	build = func(at int, reader precision) *Expr {
		in, own := p.Code[at], operands[at]
		if own == anyPrecision {
			own = reader
		}
		if built[own][at] != nil {
			return built[own][at]
		}
		e := &Expr{op: in.Op, index: in.Index, value: in.Value()}
		for _, arg := range in.Args[:in.Op.Row().Arity] {
			e.args = append(e.args, build(arg, own))
		}
		if own == singlePrecision && in.Op == OpConst {
			e.value = float64(float32(e.value))
		} else if own == singlePrecision && mayNeedRounding(in.Op) {
			e = e.Then(OpFloat32)
		}
		built[own][at] = e
		return e
	}
	outputs := make([]*Expr, len(p.Outputs))
	for i, at := range p.Outputs {
		outputs[i] = build(at, doublePrecision)
	}
	mixed := p.Compile(p.Inputs, outputs...)
	p.mixed.Store(key, mixed)
	return mixed
}

// precisions returns, for each instruction, the precision in which it reads its operands.
func (p *Program) precisions(singles, doubles uint64) []precision {
	operands, results := make([]precision, len(p.Code)), make([]precision, len(p.Code))
	for at, in := range p.Code {
		args := in.Args[:in.Op.Row().Arity]
		if in.Op == OpSelect {
			args = args[1:] // The condition only chooses.
		}
		for _, arg := range args {
			operands[at] = max(operands[at], results[arg])
		}
		switch in.Op {
		case OpInput:
			results[at] = max(singlePrecision*precision(singles>>in.Index&1), doublePrecision*precision(doubles>>in.Index&1))
		case OpLess, OpLessEqual, OpEqual, OpInt8, OpUint8, OpInt16, OpUint16:
			results[at] = anyPrecision
		case OpFloat16, OpBFloat16, OpFloat32:
			operands[at], results[at] = max(operands[at], singlePrecision), singlePrecision
		case OpFloat64, OpInt32, OpUint32, OpInt64:
			operands[at], results[at] = doublePrecision, doublePrecision
		default:
			results[at] = operands[at]
		}
	}
	return operands
}

// mayNeedRounding reports whether float32 may be unable to hold the result, for operands that it holds.
func mayNeedRounding(op Op) bool {
	switch op {
	case OpInput, OpNeg, OpAbs, OpMax, OpMin, OpLess, OpLessEqual, OpEqual, OpSelect, OpReLU, OpFloor, OpRound, OpTrunc, OpDetach,
		OpFloat16, OpBFloat16, OpFloat32:
		return false
	}
	return true
}
