package tenon

import (
	"errors"
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A nanCheck searches what one launch wrote for a NaN, under [Policy.FindNaN]. It reads the operands on the host.
type nanCheck struct {
	operator string
	operands []string
	stack    callStack
	layouts  []op.Layout // of the launch's arguments; zero for those that it does not read
	writes   op.OperandSet
	inputs   op.OperandSet // the arguments that the launch left as they were
}

// newNaNCheck returns the check for the launch at hand, or nil if the policy asks for none.
func (s *Scope) newNaNCheck(plan *backend.Plan, a *arguments) *nanCheck {
	if !s.policy.FindNaN {
		return nil
	}
	r := s.run
	c := &nanCheck{operator: r.opName, operands: r.operandNames(), stack: r.forwardStack, layouts: make([]op.Layout, a.count), writes: a.writes}
	if c.stack == nil {
		c.stack = currentStack()
	}
	for i, t := range a.tensors[:a.count] {
		if t == nil || !t.layout.Type.IsFloat() || t.Len() == 0 || a.patchy.Has(i) || plan.Packing != nil && plan.Packing.Operand == i {
			continue
		}
		c.layouts[i], c.inputs = t.layout, c.inputs|1<<i
		for j, written := range a.tensors[:a.count] {
			if a.writes.Has(j) && written.mem == t.mem {
				c.inputs &^= 1 << i
			}
		}
	}
	return c
}

// run is a plan's Run, for the arguments of the launch that has just run.
func (c *nanCheck) run(stream backend.Stream, call *backend.Call) error {
	if found, _, err := c.search(stream, call, c.writes); !found || err != nil {
		return err
	}
	cause := "it made a NaN"
	switch nan, infinity, err := c.search(stream, call, c.inputs); {
	case err != nil:
		return err
	case nan:
		cause = "it passed on a NaN that was already in its input"
	case infinity:
		cause += ", and its input has an infinity"
	}
	e := &Error{Op: c.operator, Operands: c.operands, Kind: ErrNaN, Err: errors.New(cause)}
	e.File, e.Line = c.stack.userFrame()
	return e
}

func (c *nanCheck) search(stream backend.Stream, call *backend.Call, among op.OperandSet) (nan, infinity bool, err error) {
	for i := range c.layouts {
		l := &c.layouts[i]
		if !among.Has(i) || l.Type == op.Invalid {
			continue
		}
		data := make([]uint64, op.CeilDiv(l.Bytes(), 8))
		if err := stream.Download(backend.Bytes(data)[:l.Bytes()], call.Args[i]); err != nil {
			return false, false, err
		}
		size := l.Type.Size()
		l.Offsets(func(offset int) {
			v := l.Type.Load(unsafe.Add(unsafe.Pointer(&data[0]), offset*size))
			nan, infinity = nan || math.IsNaN(v), infinity || math.IsInf(v, 0)
		})
	}
	return nan, infinity, nil
}

// graphPolicy returns the policy for a graph's function. FindNaN is up to the scope that replays the graph.
func (s *Scope) graphPolicy(g *Graph) *Policy {
	p := *g.policy
	p.FindNaN = s.policy.FindNaN
	return &p
}
