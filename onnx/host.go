package onnx

import (
	"github.com/tenon/tenon"
)

// maxHostElements bounds a list that the host makes from a model's numbers.
const maxHostElements = 1 << 28

// table returns f of each position.
func table[T any](c *call, count int, f func(i int) T) []T {
	if count < 0 || count > maxHostElements {
		c.fail("a list of %d positions is beyond the limit of %d", count, maxHostElements)
	}
	list := make([]T, count)
	for i := range list {
		list[i] = f(i)
	}
	return list
}

// tabled is table as a tensor.
func tabled[T tenon.Element](c *call, count int, f func(i int) T) *tensor {
	c.uploaded += 8 * count
	return lend(c.Scope, tenon.NewArray(table(c, count, f)))
}

func (c *call) positions(count int) *tensor { return tabled(c, count, func(i int) int { return i }) }

// loop fills a new tensor with a function in Go. From a GPU, the inputs go to the host, and the result comes back.
func (c *call) loop(t tenon.DType, shape []int, fn func(in []tenon.Buffer, out tenon.Buffer) error, inputs ...*tensor) (y *tensor) {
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
