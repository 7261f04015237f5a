package tenon

import "github.com/tenon/tenon/internal/op"

// The quantised operators put some work off, so that one kernel can do the work of several. Only a trace shows it:
// a tensor is filled before anything reads it, and the work is done before anything writes to its operands.
//
//   - Dequantize fills its result when an operator first uses that or the codes. MaxPool2D pools the codes instead.
//   - On a GPU, a small Quantize or QuantizedConv2D is held until the next operator begins (deferred_layer.go). Operators that take
//     each other's results, in the order Quantize, QuantizedConv2D, Dequantize, MaxPool2D and Reshape, share one launch.

// mayDefer reports whether the operator at hand may put its work off, which it may if nothing has to follow its launch.
func (s *Scope) mayDefer() bool {
	return s.run.dependence == dependence{} && s.run.forwardPass == nil && !s.policy.FindNaN
}

// runDeferred calls launch, which writes result, as if the named operator were at hand.
func (r *run) runDeferred(operator string, policy *Policy, result *Tensor, launch func(*Scope)) {
	planned := result.mem.planned
	if planned != nil && planned.recorder == nil {
		return // Its capture has failed.
	}
	name, operands, outer, pass, rec := r.opName, r.opOperands, r.dependence, r.forwardPass, r.recorder
	defer func() {
		r.opName, r.opOperands, r.dependence, r.forwardPass, r.recorder = name, operands, outer, pass, rec
	}()
	r.opName, r.opOperands, r.dependence, r.forwardPass = operator, nil, dependence{}, nil
	if planned == nil {
		r.recorder = nil // The work is no part of a capture that has begun since.
	}
	launch(&Scope{run: r, policy: policy})
}

// A dequantization is a Dequantize whose result has not been filled. The storages of both tensors point to it, and it holds that of the codes.
type dequantization struct {
	recoding
	policy *Policy
}

// deferDequantize puts the work off, and reports whether it could. Codes that could change unseen are converted at once.
func (s *Scope) deferDequantize(c recoding) bool {
	codes := c.codes.mem
	if !s.mayDefer() || codes.shared != nil || codes.wrapped || codes.growing != nil {
		return false
	}
	codes.refs.Add(1)
	codes.deferred = &dequantization{c, s.policy}
	c.floats.mem.deferred = codes.deferred
	return true
}

func (d *dequantization) fill(r *run) {
	r.runDeferred("Dequantize", d.policy, d.floats, func(s *Scope) { s.holdOrDequantize(&d.recoding) })
	d.drop(r)
	r.launchHeld()
}

// drop forgets work that is done, or that is no longer wanted.
func (d *dequantization) drop(r *run) {
	d.floats.mem.deferred, d.codes.mem.deferred = nil, nil
	d.codes.mem.release(r)
}

// beginMaxPool is begin for MaxPool2D. It leaves a result of Dequantize unfilled.
func (s *Scope) beginMaxPool(x *Tensor) mark {
	const name = "MaxPool2D"
	if s.checkTurn(name); !s.isUnfilled(x) || s.run.forwardPass != nil {
		return s.begin(name, x)
	}
	m := s.beginJoining(name)
	s.run.opOperands = append(s.run.opOperands, x)
	return m
}

// isUnfilled reports whether x is a result of Dequantize that the scope may use, and that has not been filled.
func (s *Scope) isUnfilled(x *Tensor) bool {
	if x == nil || x.freed.Load() {
		return false
	}
	owner := x.owner.Load()
	return owner != nil && owner.run == s.run && x.mem.deferred != nil && x.mem.deferred.floats == x && (x.mem.planned == nil) == (s.run.recorder == nil)
}

// poolCodes returns the max pooling of an unfilled tensor, from its codes. If it cannot, it fills x and returns nil.
func (s *Scope) poolCodes(x *Tensor, d *op.Pool, algorithm string) *Tensor {
	c := x.mem.deferred.recoding
	if c.desc.Window = d.Window; s.policy.request(op.FamilyPool, algorithm).Algorithm != "" || c.desc.Validate() != nil {
		s.admit(x)
		return nil
	}
	c.floats = s.empty(op.ChannelsLast(d.Type, d.N, d.Channels, d.Out[0], d.Out[1]))
	s.holdOrDequantize(&c)
	return c.floats
}
