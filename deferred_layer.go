package tenon

import "github.com/tenon/tenon/internal/op"

// A heldLayer is a Quantize, or a QuantizedConv2D with what has joined it, waiting for the next operator. It holds the memory of its operands.
type heldLayer struct {
	policy   *Policy // nil if nothing is held
	layer    op.QuantizedLayer
	operands arguments
	before   recoding // if the layer quantises
	residual float64  // the convolution's scalar
	after    [2]float64
}

// mayHold reports whether the operator at hand may hold back a launch of the family, which a policy may have fixed.
func (s *Scope) mayHold(family op.Family, algorithm string) bool {
	return !s.run.device.info.Host && s.mayDefer() && s.policy.request(family, algorithm).Algorithm == ""
}

func (h *heldLayer) hold(position int, t *Tensor) {
	if t != nil {
		t.mem.refs.Add(1)
		h.operands.set(position, t, position == op.QuantizedY || position >= op.LayerOutput)
	}
}

func (h *heldLayer) convolves() bool { return h.operands.tensors[op.QuantizedY] != nil }

// makes reports whether the held work ends in these codes.
func (h *heldLayer) makes(codes *Tensor, code op.Code, channels int) bool {
	if conv := &h.layer.Conv; h.convolves() {
		return codes == h.operands.tensors[op.QuantizedY] && code == conv.Y && channels == conv.OutChannels && !h.layer.Dequantizes()
	}
	return h.policy != nil && codes == h.before.codes && code == h.before.desc.Code && channels == h.before.desc.Channels
}

// holdQuantize holds the work back, and reports whether it could.
func (s *Scope) holdQuantize(c recoding) bool {
	if !s.mayHold(op.FamilyRecoding, "") || c.desc.Misaligned != 0 || !op.IsSmallImage(c.desc.Channels, c.desc.In) {
		return false
	}
	h := &s.run.held
	h.policy, h.layer.Quantizes, h.before = s.policy, true, c
	h.hold(op.LayerInput, c.floats)
	h.hold(op.QuantizedX, c.codes)
	return true
}

// holdConv holds the work back, after any held Quantize that makes its input, and reports whether it could.
func (s *Scope) holdConv(d *op.QuantizedConv, a *arguments, residualScale float64) bool {
	if !s.mayHold(op.FamilyQuantizedConv, a.algorithm) || !d.FitsLayer() || d.Validate() != nil {
		return false
	}
	h, x := &s.run.held, a.tensors[op.QuantizedX]
	if !h.makes(x, d.X, d.InChannels) || a.tensors[op.QuantizedW] == x || a.tensors[op.QuantizedResidual] == x {
		s.run.launchHeld()
		h.hold(op.QuantizedX, x)
	}
	for position := op.QuantizedX + 1; position < op.QuantizedOperands; position++ {
		h.hold(position, a.tensors[position])
	}
	h.policy, h.layer.Conv, h.residual = s.policy, *d, residualScale
	return true
}

// holdOrDequantize adds a conversion to floats to the held convolution that makes its codes, or else launches it.
func (s *Scope) holdOrDequantize(c *recoding) {
	if h := &s.run.held; h.convolves() && h.makes(c.codes, c.desc.Code, c.desc.Channels) {
		h.layer.Pool, h.after = c.desc.Window, c.scalars
		h.hold(op.LayerOutput, c.floats)
	} else {
		s.launchRecoding(c)
	}
}

// beginReshape is begin for Reshape. It leaves the work held that ends in x.
func (s *Scope) beginReshape(x *Tensor) mark {
	if s.checkTurn("Reshape"); x != s.run.held.operands.tensors[op.LayerOutput] || x == nil {
		s.run.finishHeld()
	}
	return s.beginJoining("Reshape", x)
}

// forReshape returns x or, if reshaping needs a copy that the held work can write, that copy.
func (s *Scope) forReshape(x *Tensor, shape []int) *Tensor {
	h := &s.run.held
	if x != h.operands.tensors[op.LayerOutput] {
		return x
	}
	if _, isView := x.layout.Reshape(shape); !isView {
		x, h.layer.Flattens = s.empty(op.Dense(op.Float32, x.layout.Dims()...)), true
		h.hold(op.LayerDenseOutput, x)
	}
	s.run.launchHeld()
	return x
}

// launchHeld launches the held work, if there is any.
func (r *run) launchHeld() {
	if r.held.policy == nil {
		return
	}
	h := r.held
	r.held = heldLayer{}
	defer h.drop(r)
	if !h.convolves() {
		r.runDeferred("Quantize", h.policy, h.before.codes, func(s *Scope) { s.launchRecoding(&h.before) })
		return
	}
	r.runDeferred("QuantizedConv2D", h.policy, h.operands.tensors[op.QuantizedY], func(s *Scope) {
		if !h.layer.Quantizes && !h.layer.Dequantizes() {
			launch(s, &h.layer.Conv, op.FamilyQuantizedConv, &h.operands, h.residual)
			return
		}
		h.operands.set(op.QuantizedX, h.operands.tensors[op.QuantizedX], h.layer.Quantizes)
		h.operands.count = op.LayerDenseOutput + 1
		launch(s, &h.layer, op.FamilyQuantizedLayer, &h.operands, h.residual, h.before.scalars[0], h.before.scalars[1], h.after[0], h.after[1])
	})
}

// finishHeld launches the held work, with the Dequantize of its result if that has been put off.
func (r *run) finishHeld() {
	if y := r.held.operands.tensors[op.QuantizedY]; y != nil && y.mem.deferred != nil && !r.held.layer.Dequantizes() {
		y.mem.deferred.fill(r)
	}
	r.launchHeld()
}

// finishHeld launches the held work at the end of a Do.
func (s *Scope) finishHeld() {
	defer s.takeTurn().end()
	s.run.finishHeld()
}

func (h *heldLayer) drop(r *run) {
	for _, t := range h.operands.tensors[:h.operands.count] {
		if t != nil {
			t.mem.release(r)
		}
	}
	*h = heldLayer{}
}
