package tenon

import (
	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/internal/op"
)

func init() {
	hook.ReadConv = func(s any, name string, options any) hook.Conv { return s.(*Scope).readConv(name, options.([]Option)) }
}

func (s *Scope) readConv(name string, options []Option) hook.Conv {
	defer s.takeTurn().end()
	s.begin(name)
	o := s.readOptions(options, optStride|optPadding|optDilation|optGroups|optActivation)
	s.needLinearOrReLU(o)
	w := s.window(o, 2, [2]int{}, [2]int{1, 1})
	return hook.Conv{
		Stride: w.Stride, Dilation: w.Dilation, Padding: [4]int{w.Pad[0], w.Pad[1], w.PadAfter[0], w.PadAfter[1]},
		Groups: o.groups, ReLU: o.activation == op.ReLU,
	}
}

func (s *Scope) needLinearOrReLU(o *settings) {
	if o.activation > op.ReLU {
		s.fail(ErrArgument, "the activation must be Identity or ReLU, not %v", o.activation)
	}
}
