package lower

import (
	"reflect"

	"github.com/tenon/tenon"
)

// maxListBytes bounds each list that the host makes, such as the positions of an axis or a Range.
const maxListBytes = 2 << 30

// checkRoom fails unless a tensor fits in the memory of the model's device, and of the host's if the call runs there.
// An operator calls it before it does work in proportion to a size that comes from the model. It touches no memory.
func (c *call) checkRoom(t tenon.DType, shape ...int) {
	const small = 1 << 20 // Work on this many elements is too quick to be worth the check.
	if sizeProduct(shape) <= small {
		return
	}
	scopes := []*tenon.Scope{c.Scope}
	if c.hosted && c.base != nil {
		scopes = append(scopes, c.base)
	}
	for _, s := range scopes {
		if !s.Capturing() { // A recording takes its memory later, and would plan some for this tensor.
			s.Empty(t, shape...).Free()
		}
	}
	if c.ahead { // No run has made this check yet, so it is made outside the recording.
		if err := c.do(c.ctx, func(r *run) { r.base.Empty(t, shape...).Free() }); err != nil {
			panic(asError(err))
		}
	}
}

// checkList fails unless the host may make a list of count values of T. Go's heap
// cannot refuse an allocation, so the list must also fit in the device's memory.
func checkList[T any](c *call, count int) {
	size := int(reflect.TypeFor[T]().Size())
	if count < 0 {
		c.fail("a list cannot have %d elements", count)
	} else if count > maxListBytes/size {
		c.failAs(tenon.ErrOutOfMemory, "a list of %d elements is beyond the limit of %d GiB", count, maxListBytes>>30)
	}
	c.checkRoom(tenon.Uint8, count*size)
}

// table returns a list of f(0), f(1) and so on.
func table[T any](c *call, count int, f func(i int) T) []T {
	checkList[T](c, count)
	list := make([]T, count)
	for i := range list {
		list[i] = f(i)
	}
	return list
}

// nested runs fn with a call whose tensors are freed when fn returns. It keeps the memory of a long loop flat.
func (c *call) nested(fn func(inner *call)) {
	c.Nested(func(s *tenon.Scope) { fn(&call{Scope: s, run: c.run, node: c.node, in: c.in, hosted: c.hosted}) })
}

// listed returns a list as a tensor. The list must not change afterwards.
func listed[T tenon.Element](c *call, list []T) *tensor {
	a := tenon.NewArray(list)
	return tenon.Constant(c.Scope, a)
}

// tabled returns a tensor of f(0), f(1) and so on.
func tabled[T tenon.Element](c *call, count int, f func(i int) T) *tensor {
	return listed(c, table(c, count, f))
}

func (c *call) positions(count int) *tensor { return tabled(c, count, func(i int) int { return i }) }

// fillOnHost fills a new tensor with a function in Go. From a GPU, the inputs go to the host, and the result comes back.
func (c *call) fillOnHost(t tenon.DType, shape []int, fn func(in []tenon.Buffer, out tenon.Buffer) error, inputs ...*tensor) (y *tensor) {
	fill := func(s *tenon.Scope, bring func(*tensor) *tensor) *tensor {
		y := s.Empty(t, shape...)
		s.RunGo(table(c, len(inputs), func(i int) *tensor { return bring(inputs[i]) }), []*tensor{y}, func(in, out []tenon.Buffer) error { return fn(in, out[0]) })
		return y
	}
	if c.Device().Name() == "cpu" {
		return fill(c.Scope, c.Contiguous)
	}
	c.hasRead = true
	c.hosting(func(host *tenon.Scope) {
		result := fill(host, func(x *tensor) *tensor { return tenon.FromArray(host, tenon.ToArray(c.Scope, x)) })
		y = tenon.FromArray(c.Scope, tenon.ToArray(host, result))
	})
	return y
}
