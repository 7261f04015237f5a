package tenon

import (
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// Quantize returns x, [N, C, H, W] of a float type, as the nearest integers
// that q allows: x/scale, rounded half to even, plus the zero point, clamped.
// NaN gives the zero point, which also pads the last block of channels. It has
// no derivative: if x depends on a parameter, [Scope.Backward] fails when it gets here.
func (s *Scope) Quantize(x *Tensor, q Quantization) Quantized {
	defer s.takeTurn().end()
	m := s.begin("Quantize", x)
	s.needRank(x, "the input", "[N, C, H, W]", 4)
	s.needFloat(x)
	shape := [4]int(x.layout.Dims())
	s.checkQuantization("result", &q, shape)
	if recodesInOnePass(&q, x.layout.Type, shape) {
		y := Quantized{s.empty(blockedLayout(q.Code, shape)), shape[1], q}
		if c := s.newRecoding(s.channelsLast(x), &y, true); !s.holdQuantize(c) {
			s.launchRecoding(&c)
		}
		s.end(m, s.markCodes(y.Data))
		return y
	}

	padded := shape
	padded[1] = op.RoundUp(shape[1], op.Lanes)
	codes := s.empty(op.ChannelsLast(blockedLayout(q.Code, shape).Type, padded[0], padded[1], padded[2], padded[3]))
	rounder := float64(rounder32)
	if x.layout.Type == op.Float64 || q.Code == CodeInt32 { // These are computed in float64.
		rounder = rounder64
	}
	low, high := q.Code.Range()
	if padded != shape {
		s.runAffine(&paddingPrograms, &q, nil, codes)
	}
	s.runAffine(&quantizePrograms, &q, x, s.firstChannels(codes, shape[1]), float64(low), float64(high), rounder)
	return Quantized{s.end(m, s.markCodes(s.toBlocks(codes, q.Code))), shape[1], q}
}

// Dequantize returns the values that x stands for, in the float type t. The
// result is channels-last in memory.
func (s *Scope) Dequantize(x Quantized, t DType) *Tensor {
	defer s.takeTurn().end()
	s.checkTurn("Dequantize")
	if !s.run.held.makes(x.Data, op.Code(x.Code), x.Channels) {
		s.run.finishHeld()
	}
	m := s.beginJoining("Dequantize", x.Data)
	shape := s.checkQuantized("input", &x)
	if !t.IsFloat() {
		s.fail(ErrType, "the result must have a float type, not %v", t)
	}
	y := s.empty(op.ChannelsLast(op.DType(t), shape[0], shape[1], shape[2], shape[3]))
	if recodesInOnePass(&x.Quantization, op.DType(t), shape) {
		x.Data = s.conformAligned(x.Data, blockedLayout(x.Code, shape))
		if c := s.newRecoding(y, &x, false); !s.deferDequantize(c) {
			s.launchRecoding(&c)
		}
		return s.end(m, y)
	}
	s.runAffine(&dequantizePrograms, &x.Quantization, s.firstChannels(s.fromBlocks(x.Data, x.Code), shape[1]), y)
	return s.end(m, y)
}

// recodesInOnePass reports whether a conversion has a kernel of its own. Any other is composed of several passes.
func recodesInOnePass(q *Quantization, t op.DType, shape [4]int) bool {
	return q.Code != CodeInt32 && !q.perChannel() && t == op.Float32 && op.Product(shape[:]) > 0
}

// conformAligned is conform for an operand that takes no gradient, and that a GPU's kernel reads in whole vectors.
func (s *Scope) conformAligned(x *Tensor, l op.Layout) *Tensor {
	if !s.run.device.info.Host && x.offset%op.VectorBytes != 0 {
		return s.copyOf(x, l)
	}
	return s.conform(x, l)
}

// A recoding is a conversion between floats and codes, ready to launch.
type recoding struct {
	desc          op.Recoding
	floats, codes *Tensor
	scalars       [2]float64
}

func (s *Scope) newRecoding(floats *Tensor, q *Quantized, toCodes bool) recoding {
	shape, a := q.shape(), arguments{}
	a.set(op.RecodingFloats, floats, false)
	d := op.Recoding{
		Code: op.Code(q.Code), N: shape[0], Channels: shape[1], Window: op.PixelWindow([2]int(shape[2:])), ToCodes: toCodes, Misaligned: s.misaligned(&a),
	}
	return recoding{d, floats, q.Data, [2]float64{float64(q.scale(0)), float64(q.zero(0))}}
}

func (s *Scope) launchRecoding(c *recoding) {
	a := arguments{}
	a.set(op.RecodingFloats, c.floats, !c.desc.ToCodes)
	a.set(op.RecodingCodes, c.codes, c.desc.ToCodes)
	launch(s, &c.desc, op.FamilyRecoding, &a, c.scalars[:]...)
}

// Adding a rounder to a much smaller number pushes the fraction out of the mantissa.
const rounder32, rounder64 = 3 << 22, 3 << 51

func roundHalfEven(v, rounder *expr.Expr) *expr.Expr { return v.Add(rounder).Sub(rounder) }

// affinePrograms has one program that takes a scale and a zero point as its
// first two scalars, and one that takes them as its second and third inputs.
type affinePrograms struct{ perTensor, perChannel *expr.Program }

func compileAffine(build func(x, scale, zero *expr.Expr) *expr.Expr) affinePrograms {
	return affinePrograms{expr.Compile(3, build(in0, expr.Scalar(0), expr.Scalar(1))), expr.Compile(3, build(in0, in1, in2))}
}

var (
	quantizePrograms = compileAffine(func(x, scale, zero *expr.Expr) *expr.Expr {
		low, high, rounder := expr.Scalar(2), expr.Scalar(3), expr.Scalar(4)
		steps := expr.Select(expr.Apply(expr.OpEqual, x, x), x, expr.Const(0)).Div(scale)
		return roundHalfEven(expr.Apply(expr.OpMin, expr.Apply(expr.OpMax, steps, low.Sub(zero)), high.Sub(zero)), rounder).Add(zero)
	})
	dequantizePrograms = compileAffine(func(x, scale, zero *expr.Expr) *expr.Expr { return x.Sub(zero).Mul(scale) })
	paddingPrograms    = compileAffine(func(_, _, zero *expr.Expr) *expr.Expr { return zero })
)

func (s *Scope) runAffine(p *affinePrograms, q *Quantization, x, y *Tensor, moreScalars ...float64) {
	scalars := append([]float64{float64(q.scale(0)), float64(q.zero(0))}, moreScalars...)
	if !q.perChannel() {
		s.runMap(p.perTensor, scalars[:p.perTensor.Scalars], x, nil, nil, y)
		return
	}
	shape := [4]int{1, 1, 1, 1}
	shape[q.Axis] = y.layout.Shape[q.Axis]
	scales, zeros := make([]float32, shape[q.Axis]), make([]float32, shape[q.Axis])
	for i := range scales {
		scales[i], zeros[i] = q.scale(i), float32(q.zero(i))
	}
	s.runMap(p.perChannel, scalars[:p.perChannel.Scalars], x, s.uploadFloats(scales, shape[:]...), s.uploadFloats(zeros, shape[:]...), y)
}

func (s *Scope) firstChannels(x *Tensor, channels int) *Tensor {
	l := x.layout
	l.Shape[1] = channels
	return s.alias(x, l)
}

// Programs have no shifts, so nibbles move by float arithmetic, which the
// rounder selects by coming as an input. A pair is two codes, a byte each.
var joinPairProgram, splitPairProgram = func() (join, split *expr.Program) {
	// The odd code is the quotient, as the even one, less 7.5, is under half the divisor.
	odd := func(divisor float64) *expr.Expr { return roundHalfEven(in0.Sub(expr.Const(7.5)).Times(1/divisor), in1) }
	return expr.Compile(2, in0.Sub(odd(256).Times(240))), expr.Compile(2, in0.Add(odd(16).Times(240)))
}()

// convertPairs turns each element of dense memory into one of another type.
func (s *Scope) convertPairs(p *expr.Program, x *Tensor, from, to op.DType) *Tensor {
	pairs := x.layout.Bytes() / from.Size()
	y := s.empty(op.Dense(to, pairs))
	s.runMap(p, nil, s.alias(x, op.Dense(from, pairs)), s.full(op.Dense(op.Float32), rounder32), y)
	return y
}

// blockWords sees blocked data as the widest elements that a block divides into.
func blockWords(blocked op.Layout) (inBlocks, inPixels op.Layout) {
	shape, bytes, word := blocked.Shape, blocked.Shape[4]*blocked.Type.Size(), op.Uint64
	if bytes < word.Size() {
		word = op.Uint32
	}
	inPixels = op.Dense(word, shape[0], shape[2], shape[3], shape[1], bytes/word.Size())
	inPixels = inPixels.Permute(0, 3, 1, 2, 4)
	return op.Dense(word, inPixels.Dims()...), inPixels
}

// toBlocks packs channels-last codes, whose channels fill their blocks.
func (s *Scope) toBlocks(codes *Tensor, c Code) *Tensor {
	blocked := blockedLayout(c, [4]int(codes.layout.Dims()))
	if c == CodeUint4 {
		codes = s.convertPairs(joinPairProgram, codes, op.Uint16, op.Uint8)
	}
	inBlocks, inPixels := blockWords(blocked)
	return s.alias(s.conform(s.alias(codes, inPixels), inBlocks), blocked)
}

// fromBlocks undoes toBlocks.
func (s *Scope) fromBlocks(data *Tensor, c Code) *Tensor {
	blocked := op.Dense(data.layout.Type, data.layout.Dims()...)
	inBlocks, inPixels := blockWords(blocked)
	if !data.layout.IsDense() || data.offset%inBlocks.Type.Size() != 0 {
		data = s.copyOf(data, blocked)
	}
	codes := s.conform(s.alias(data, inBlocks), inPixels)
	if c == CodeUint4 {
		codes = s.convertPairs(splitPairProgram, codes, op.Uint8, op.Uint16)
	}
	shape := &blocked.Shape
	return s.alias(codes, op.ChannelsLast(blocked.Type, shape[0], shape[1]*op.Lanes, shape[2], shape[3]))
}
