package lower

import (
	"sync"

	"github.com/tenon/tenon"
)

// A value is what a slot holds in a run. Its elements are on the host (array), on the device (tensor), in both places, or still to be computed (pending).
type value struct {
	dtype   tenon.DType
	shape   []int
	array   *tenon.Array
	tensor  *tenon.Tensor
	pending pending
	gap     *tensor // set if it has the quantised codes of a tracked value

	constant bool     // It is shared by all runs, and never changes unless it is trained.
	trained  bool     // It is a parameter, so the host has no copy, and nothing that is made from it may be kept.
	fresh    bool     // Its tensor is no weight, no input and no view of either, so Forward may hand it over without a copy.
	derived  sync.Map // the tensors that derive has made from a constant, by key
	refs     int      // see adopt
}

// A pending value is work that has not been done yet. The one node that reads it may fuse with it, or else computes it.
type pending interface {
	compute(c *call, v *value) *tenon.Tensor
	// operands returns the values that it needs, which are kept alive until then. Some may be nil.
	operands() []*value
	// label names the operators that it stands for.
	label() string
}

func onHost(a tenon.Array) *value { return &value{dtype: a.Type, shape: a.Shape, array: &a} }

func computed(t *tenon.Tensor) *value { return &value{dtype: t.Type(), shape: t.Shape(), tensor: t} }

// pendingAs returns v's pending work, if that has the type P. v may be nil.
func pendingAs[P pending](v *value) (p P, ok bool) {
	if v != nil {
		p, ok = v.pending.(P)
	}
	return p, ok
}

// shareable reports whether several nodes may read v as it is. Most pending values may not, as each reader would compute them again.
func (v *value) shareable() bool {
	switch p := v.pending.(type) {
	case *dequantized:
		return p.codes.pending == nil
	case *sequence, nil:
		return true
	}
	return false
}

// unfused returns v in a form that any number of nodes can read.
func (c *call) unfused(v *value) *value {
	if v.shareable() {
		return v
	} else if d, ok := pendingAs[*dequantized](v); ok {
		return d.over(c.materialized(d.codes), v.dtype)
	}
	return c.materialized(v)
}

func (v *value) len() int { return product(v.shape) }

func (v *value) bytes() int { return v.len() * v.dtype.Size() }

// number returns the one element of a value that the host knows.
func (v *value) number() (float64, bool) {
	if v == nil || v.array == nil || v.len() != 1 {
		return 0, false
	}
	return tenon.Values[float64](*v.array)[0], true
}

// adopt adds a reference to v. The first one moves its tensor out of the node's scope, or adds a reference to each operand if v is pending.
func (v *value) adopt(s *tenon.Scope) {
	if v == nil || v.constant {
		return
	}
	if v.refs++; v.refs > 1 {
		return
	}
	if v.tensor != nil {
		v.tensor = s.Return(newHandle(s, v.tensor))
	} else if v.pending != nil {
		for _, operand := range v.pending.operands() {
			operand.adopt(s)
		}
	}
}

// release undoes adopt, and frees the tensor with the last reference.
func (v *value) release() {
	if v == nil || v.constant {
		return
	}
	if v.refs--; v.refs > 0 {
		return
	}
	if v.tensor.Free(); v.pending != nil {
		for _, operand := range v.pending.operands() {
			operand.release()
		}
	}
}

// newHandle returns a view of all of t, which can be freed apart from it. Gradients flow through it.
func newHandle(s *tenon.Scope, t *tensor) *tensor {
	if s.Tracks(t) {
		return s.Reshape(t, t.Shape()...)
	}
	return s.Detach(t)
}
