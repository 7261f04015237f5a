package tenon

import (
	"errors"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/tune"
)

// An Excitation has the two linear layers of a squeeze-and-excitation block, and its functions.
type Excitation struct {
	// Squeeze is [Hidden, C], and Excite is [C, Hidden]. Their biases are [Hidden] and [C], or nil.
	Squeeze, SqueezeBias, Excite, ExciteBias *Tensor
	// Activation comes between the two layers.
	Activation Activation
	// If HardSlope is not 0, the gate of z is z·HardSlope + HardOffset, clamped between 0 and 1. Otherwise it is the sigmoid.
	HardSlope, HardOffset float64
}

// SqueezeExcite scales each channel of x, [N, C, H, W], by a gate that depends on the means of all the channels in its image:
//
//	y = x · gate(Excite · activation(Squeeze · mean(x) + SqueezeBias) + ExciteBias)
//
// All the tensors have one float type, and all get gradients. For a half type, the layers' results are kept in float32.
// The result is channels-last in memory, which is also the quickest layout for x. On Hopper, a small block of a
// half type is one launch when no gradient is wanted.
func (s *Scope) SqueezeExcite(x *Tensor, e Excitation) *Tensor {
	defer s.takeTurn().end()
	const name = "SqueezeExcite"
	m := s.begin(name, x, e.Squeeze, e.Excite)
	s.optional(e.SqueezeBias, e.ExciteBias)
	s.needRank(x, "the input", "[N, C, H, W]", 4)
	s.needRank(e.Squeeze, "Squeeze", "[Hidden, C]", 2)
	s.needRank(e.Excite, "Excite", "[C, Hidden]", 2)
	s.sameType(x, e.Squeeze, e.SqueezeBias, e.Excite, e.ExciteBias)
	d := op.Excite{
		Type: x.layout.Type, N: x.Dim(0), Pixels: x.Dim(2) * x.Dim(3), Channels: x.Dim(1), Hidden: e.Squeeze.Dim(0),
		Activation: op.Activation(e.Activation), HardGate: e.HardSlope != 0, HasSqueezeBias: e.SqueezeBias != nil, HasBias: e.ExciteBias != nil,
	}
	s.validate(d)
	if e.Squeeze.Dim(1) != d.Channels || e.Excite.Dim(0) != d.Channels || e.Excite.Dim(1) != d.Hidden {
		s.fail(ErrShape, "for %d channels, Squeeze must be [Hidden, %[1]d] and Excite [%[1]d, Hidden], not %v and %v", d.Channels, e.Squeeze.Shape(), e.Excite.Shape())
	}
	if d.HasSqueezeBias {
		s.needVector(e.SqueezeBias, "SqueezeBias", d.Hidden)
	}
	if d.HasBias {
		s.needVector(e.ExciteBias, "ExciteBias", d.Channels)
	}
	if !s.tracks(x, e.Squeeze, e.SqueezeBias, e.Excite, e.ExciteBias) && x.Len() > 0 && d.Hidden > 0 && !s.run.device.info.Host {
		if y := s.exciteAtOnce(d, x, &e); y != nil {
			return s.end(m, y)
		}
	}
	s.begin(name, x)
	x = s.channelsLast(x)
	pool := s.Mean
	if d.Pixels == 0 { // A mean of nothing would give the weights' gradients a NaN.
		pool = s.Sum
	}
	z := s.Linear(s.Linear(pool(x, 2, 3), e.Squeeze, e.SqueezeBias, e.Activation, OutputType(DType(d.Type.Wide()))), e.Excite, e.ExciteBias)
	s.begin(name, z)
	gate := primitives[expr.OpSigmoid]
	if d.HardGate {
		gate = hardGateProgram
	}
	gates := s.reshape(s.elementwise(gate, []float64{e.HardSlope, e.HardOffset}[:gate.Scalars], z.layout.Type, z), d.N, d.Channels, 1, 1)
	s.begin(name, x, gates)
	return s.end(m, s.elementwise(primitives[expr.OpMul], nil, d.Type, x, gates))
}

var hardGateProgram = expr.Compile(1, expr.Clamp(in0.Mul(expr.Scalar(0)).Add(expr.Scalar(1)), expr.Const(0), expr.Const(1)))

// exciteAtOnce runs the block as one descriptor. It returns nil if the device has no quick algorithm for that.
func (s *Scope) exciteAtOnce(d op.Excite, x *Tensor, e *Excitation) *Tensor {
	var a arguments
	a.set(op.ExciteX, s.channelsLast(x), false)
	for position, t := range [...]*Tensor{op.ExciteSqueeze: e.Squeeze, op.ExciteSqueezeBias: e.SqueezeBias, op.ExciteWeights: e.Excite, op.ExciteBias: e.ExciteBias} {
		if t != nil {
			a.set(position, s.contiguous(t), false)
		}
	}
	d.ConstWeights, d.Misaligned = s.isConstant(a.tensors[op.ExciteSqueeze], false) && s.isConstant(a.tensors[op.ExciteWeights], false), s.misaligned(&a)
	request := s.policy.request(op.FamilyExcite, "")
	if plan, err := tune.Lookup(s.run.device.planner, &d, request); request.Algorithm == "" && (errors.Is(err, tune.ErrNoPlan) || err == nil && plan.Reluctant) {
		return nil
	}
	y := s.empty(op.ChannelsLast(d.Type, d.N, d.Channels, x.Dim(2), x.Dim(3)))
	a.set(op.ExciteY, y, true)
	launch(s, &d, op.FamilyExcite, &a, e.HardSlope, e.HardOffset)
	return y
}
