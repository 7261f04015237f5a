package tenon

import "github.com/tenon/tenon/internal/op"

const poolOptions = optStride | optPadding | optDilation | optCeilMode | optAlgorithm

// MaxPool2D returns the maximum of each height × width window of x, [N, C, H, W].
// The stride is the window's size, unless [Stride] sets another. It also takes
// [Padding], [Dilation], [CeilMode] and [Algorithm]. The result is channels-last in memory.
// x has a float type or, without dilation, [Uint8] or [Int8].
func (s *Scope) MaxPool2D(x *Tensor, height, width int, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.beginMaxPool(x)
	return s.end(m, s.pool(x, false, [2]int{height, width}, s.readOptions(options, poolOptions)))
}

// AvgPool2D is [Scope.MaxPool2D] for the average of floats. Padding counts as zeros,
// unless [ExcludePadding] is given.
func (s *Scope) AvgPool2D(x *Tensor, height, width int, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("AvgPool2D", x)
	return s.end(m, s.pool(x, true, [2]int{height, width}, s.readOptions(options, poolOptions|optExcludePadding)))
}

func (s *Scope) pool(x *Tensor, average bool, size [2]int, o *settings) *Tensor {
	s.needRank(x, "the input", "[N, C, H, W]", 4)
	shape := &x.layout.Shape
	d := op.Pool{
		Type: x.layout.Type, N: shape[0], Channels: shape[1], Window: s.window(o, 2, size, size),
		Average: average, CountPad: average && !o.has(optExcludePadding),
	}
	if d.In = [2]int{shape[2], shape[3]}; shape[2] == 0 || shape[3] == 0 {
		s.fail(ErrShape, "the input's height and width must not be 0")
	}
	s.fitWindow(&d.Window, o.has(optCeilMode))
	if s.validate(d); d.PoolsBytes() && !s.run.device.info.Host {
		return s.Cast(s.pool(s.Cast(x, Float16), false, size, o), x.Type())
	}
	if x.mem.deferred != nil {
		if y := s.poolCodes(x, &d, o.algorithm); y != nil {
			return y
		}
	}
	x = s.channelsLast(x)
	y := s.empty(op.ChannelsLast(d.Type, d.N, d.Channels, d.Out[0], d.Out[1]))
	var argmax *Tensor
	if from := s.targetOf(x); from.wanted() && !average {
		d.Argmax = true
		d.AfterReLU = from.node != nil && from.node.activation != nil && from.node.activation.kind == op.ReLU
		argmax = s.empty(op.ChannelsLast(d.ArgmaxType(), d.N, d.Channels, d.Out[0], d.Out[1]))
	}
	s.runPool(d, o.algorithm, x, y, argmax)
	if n := s.track(y, x); n != nil {
		argmax, masked := n.saveIf(d.Argmax, argmax), d.AfterReLU
		d.Backward, d.AfterReLU = true, false
		n.backward = func(s *Scope, dy *Tensor) {
			dx := s.empty(op.ChannelsLast(d.Type, d.N, d.Channels, d.In[0], d.In[1]))
			s.runPool(d, "", dx, s.channelsLast(dy), argmax)
			if act := n.inputs[0].soleActivation(); act != nil && masked {
				act.applied = true
			}
			s.give(n.inputs[0], dx)
		}
	}
	return y
}

func (s *Scope) runPool(d op.Pool, algorithm string, x, y, argmax *Tensor) {
	if x.Len() == 0 {
		return
	}
	a := arguments{algorithm: algorithm}
	a.set(op.PoolX, x, d.Backward)
	a.set(op.PoolY, y, !d.Backward)
	a.set(op.PoolArgmax, argmax, !d.Backward)
	d.Misaligned = s.misaligned(&a)
	launch(s, &d, op.FamilyPool, &a)
}
