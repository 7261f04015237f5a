package lower

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/op"
)

type tensor = tenon.Tensor

func allComputed(tensors ...*tensor) []*value {
	values := make([]*value, len(tensors))
	for i, t := range tensors {
		if t != nil {
			values[i] = computed(t)
		}
	}
	return values
}

// A call is one node being run on its inputs. Its Scope ends with it, and frees all but the results.
type call struct {
	*tenon.Scope
	*run
	*node
	in     []*value
	hosted bool               // The scope belongs to the host's device.
	made   map[*value]*tensor // what tensor has returned
	held   []*value           // what hold keeps alive
}

// fail ends the run because the model or its inputs make no sense.
func (c *call) fail(format string, args ...any) { c.failAs(tenon.ErrArgument, format, args...) }

func (c *call) failAs(kind error, format string, args ...any) {
	panic(&tenon.Error{Op: c.op, Kind: kind, Err: fmt.Errorf(format, args...)})
}

// checkCancelled ends the run if its context is done. Operators check that too, so only long work in Go needs it.
func (c *call) checkCancelled() {
	if err := c.ctx.Err(); err != nil {
		c.failAs(err, "%w", context.Cause(c.ctx))
	}
}

// refuse ends the run because the model uses something valid that tenon lacks.
func (c *call) refuse(format string, args ...any) {
	c.failAs(ErrUnsupported, "%s is not supported", fmt.Sprintf(format, args...))
}

func (c *call) has(i int) bool { return i < len(c.in) && c.in[i] != nil }

func (c *call) wants(i int) bool { return i < len(c.out) && c.out[i] != nil }

// optional returns an input, or nil.
func (c *call) optional(i int) *value { return firstOr(c.in[min(i, len(c.in)):], nil) }

func (c *call) input(i int) *value {
	if !c.has(i) {
		c.fail("input %d is missing", i+1)
	}
	return c.in[i]
}

// x returns an input as a tensor of the call's device.
func (c *call) x(i int) *tensor { return c.tensor(c.input(i)) }

// tensor returns v as a tensor. It computes a pending value, or uploads one from the host, once for each call. It returns nil for nil.
func (c *call) tensor(v *value) (t *tensor) {
	switch {
	case v == nil:
		return nil
	case c.made[v] != nil:
		return c.made[v]
	case v.array != nil && c.hosted:
		t = tenon.Constant(c.Scope, *v.array)
	case v.tensor != nil:
		return v.tensor
	case v.array != nil:
		t = tenon.Constant(c.Scope, *v.array)
	default:
		c.timed(v.pending.label(), func() { t = v.pending.compute(c, v) })
	}
	if c.made == nil {
		c.made = map[*value]*tensor{}
	}
	c.made[v] = t
	return t
}

// read returns a value's elements, and waits for the device if it must.
func (c *call) read(v *value) tenon.Array {
	if v.array != nil {
		return *v.array
	}
	c.hasRead = c.hasRead || !c.hosted
	c.openGap(c.tensor(v))
	return tenon.ToArray(c.Scope, c.tensor(v))
}

// ints reads an input, or gives nil if it is left out.
func (c *call) ints(i int) []int { return valuesOf[int](c, i) }

func (c *call) floats(i int) []float64 { return valuesOf[float64](c, i) }

func valuesOf[T tenon.Element](c *call, i int) []T {
	if !c.has(i) {
		return nil
	}
	checkList[T](c, c.in[i].len())
	return tenon.Values[T](c.read(c.in[i]))
}

// list returns integers that are an attribute in old opsets, and an input in new ones.
func (c *call) list(attribute string, input int) []int {
	if c.Has(attribute) {
		return append([]int{}, c.Ints(attribute)...)
	}
	return c.ints(input)
}

func (c *call) flag(name string) bool { return c.integer(name) != 0 }

// choice returns an attribute that must be one of some words, or the first of them if it is empty or the operator has no such attribute.
func (c *call) choice(name string, words ...string) string {
	word := c.word(name)
	if word == "" {
		return words[0]
	} else if !slices.Contains(words, word) {
		c.refuse("the %s %q", name, word)
	}
	return word
}

// axis counts a negative axis from the end.
func (c *call) axis(axis, rank int) int {
	if axis < -rank || axis >= rank {
		c.fail("there is no axis %d among %d", axis, rank)
	}
	return (axis + rank) % rank
}

func (c *call) elementType(code int) tenon.DType {
	t := file.ElementType(code)
	if t.DType() == 0 {
		c.refuse("the type %v", t)
	}
	return t.DType()
}

// as casts x to the type t. It makes no copy if x has that type already.
func (c *call) as(x *tensor, t tenon.DType) *tensor {
	if x.Type() == t {
		return x
	}
	return c.Cast(x, t)
}

// along shapes a vector to broadcast along one axis.
func (c *call) along(vector *tensor, axis, rank int) *tensor {
	return c.Reshape(vector, alongShape(vector.Len(), axis, rank)...)
}

func alongShape(length, axis, rank int) []int {
	return append([]int{length}, slices.Repeat([]int{1}, rank-axis-1)...)
}

// kernel compiles an expression once for the program. If numbered is positive, it takes that many
// arguments, named x0, x1 and so on. Otherwise it takes the names in the order in which they appear.
func (p *Program) kernel(text string, numbered int) *fuse.Kernel {
	key := kernelKey{text, numbered}
	if k, ok := p.kernels.Load(key); ok {
		return k.(*fuse.Kernel)
	}
	names := make([]string, numbered)
	for i := range names {
		names[i] = fmt.Sprint("x", i)
	}
	k, err := fuse.Parse(text, names...)
	if err != nil {
		panic(&tenon.Error{Op: "fuse", Kind: ErrUnsupported, Err: err})
	}
	p.kernels.Store(key, k)
	return k
}

type kernelKey struct {
	text     string
	numbered int
}

// eval applies an expression to tensors and numbers, in the order that their names appear.
func (c *call) eval(text string, args ...any) *tensor {
	return c.kernel(text, 0).Apply(c.Scope, args...)
}

// delegate runs another operator with the node's attributes, for its first result.
func (c *call) delegate(name string, inputs ...*value) *value {
	inner := *c
	inner.in, inner.node = inputs, &node{Attributes: c.Attributes, name: c.name, op: name, opset: c.Int("opset", c.opset), out: c.out[:1]}
	return operators[name].compute(&inner)[0]
}

// derive returns f(v). If v is a constant, the result is computed once and kept under key, for all runs.
func (c *call) derive(v *value, key string, f func(s *tenon.Scope, x *tensor) *tensor) *tensor {
	if !c.keepsDerived(v) {
		return f(c.Scope, c.tensor(v))
	}
	// The tensor is made in a scope of its own, so it is complete before another run sees it.
	once, _ := v.derived.LoadOrStore(key, sync.OnceValues(func() (t *tensor, err error) {
		err = c.device.Infer(context.WithoutCancel(c.ctx), func(s *tenon.Scope) error {
			t = c.keep(s, s.Detach(f(s, v.tensor)))
			return nil
		})
		return t, err
	}))
	t, err := once.(func() (*tensor, error))()
	if err != nil {
		v.derived.Delete(key)
		panic(asError(err))
	}
	return t
}

// deriveValue is like derive, but returns a value, from which further constants can be derived.
func (c *call) deriveValue(v *value, key string, f func(s *tenon.Scope, x *tensor) *tensor) *value {
	result := computed(c.derive(v, key, f))
	if result.constant = c.keepsDerived(v); result.constant {
		first, _ := v.derived.LoadOrStore(key+" as a value", result)
		return first.(*value)
	}
	return result
}

func (c *call) keepsDerived(v *value) bool {
	return v.constant && !v.trained && !c.hosted && v.tensor != nil
}

func product(sizes []int) int { return op.Product(sizes) }

// broadcast returns the shape that all the shapes broadcast to.
func (c *call) broadcast(shapes ...[]int) (common []int) {
	for _, shape := range shapes {
		if extra := len(shape) - len(common); extra > 0 {
			common = slices.Concat(shape[:extra], common)
		}
		for i, size := range shape {
			if own := &common[len(common)-len(shape)+i]; *own == 1 {
				*own = size
			} else if size != 1 && size != *own {
				c.fail("the shapes %v do not broadcast", shapes)
			}
		}
	}
	return common
}

// spreads reports whether a shape broadcasts to another without growing it.
func spreads(shape, to []int) bool {
	return len(shape) <= len(to) && slices.EqualFunc(shape, to[len(to)-len(shape):], func(a, b int) bool { return a == 1 || a == b })
}
