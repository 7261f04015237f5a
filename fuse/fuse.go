// Package fuse turns elementwise expressions into kernels that make one pass
// over memory, on any device. The gradient is derived, and is one pass too.
//
//	var gate = fuse.MustParse("silu(x) - shift")
//	y := gate.Apply(s, x, 0.5)
//
// Each argument is a tensor or a number. Tensors broadcast, and a new number
// compiles nothing.
//
// Each operation is computed in float32, or in float64 if one of its own operands
// is float64 or an integer of 32 bits or more. A number takes the precision of the
// operation that reads it. So float64(x / 0.1) divides a float32 x in float32, and
// float64(x) / 0.1 divides it in float64.
//
// An output that is a comparison is Bool, and one that is a cast has that type.
// Any other has the widest float type among the tensors, or float32 if there is none.
package fuse

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/internal/op"
)

// The limits of a kernel.
const (
	maxOperands = op.MaxOperands - 1 // its arguments and its outputs together
	maxNodes    = 1000               // variables, constants and calls
	maxNesting  = 100                // of brackets and signs in a text
)

// A Kernel is a compiled expression. Any number of goroutines and devices may share it.
type Kernel struct {
	names   []string
	outputs []Expr
	types   []op.DType
	manner  expr.Manner
	// programs has one for each set of the arguments that are tensors.
	programs sync.Map
	checking atomic.Pointer[Kernel] // what WithOverflowCheck returns
}

// Compile makes a kernel. The names give the order of its arguments; with none,
// that is the order in which the variables first appear. It may have 15 arguments
// and outputs together, and 1,000 variables, constants and calls.
func Compile(outputs []Expr, names ...string) (*Kernel, error) {
	k := &Kernel{names: slices.Clone(names), outputs: slices.Clone(outputs), manner: expr.Manner{FloatBits: 32}}
	if err := k.check(); err != nil {
		return nil, fmt.Errorf("fuse: %w", err)
	}
	return k, nil
}

func (k *Kernel) check() error {
	for i, name := range k.names {
		if slices.Contains(k.names[:i], name) {
			return fmt.Errorf("the name %q is given twice", name)
		}
	}
	c := checker{Kernel: k, open: len(k.names) == 0, seen: map[*node]bool{}}
	for _, e := range k.outputs {
		if err := c.visit(e.node); err != nil {
			return err
		}
		k.types = append(k.types, e.node.fixedType())
	}
	switch {
	case len(k.outputs) == 0 || len(k.names) == 0:
		return errors.New("a kernel needs an output and an argument")
	case len(k.names)+len(k.outputs) > maxOperands:
		return fmt.Errorf("there are %d arguments and %d outputs, but the most is %d together", len(k.names), len(k.outputs), maxOperands)
	}
	return nil
}

type checker struct {
	*Kernel
	open bool // whether variables may add names
	seen map[*node]bool
}

func (c *checker) visit(n *node) error {
	switch {
	case n == nil:
		return errors.New("an Expr is the zero value; make it with Var, Const or Call")
	case c.seen[n]:
		return nil
	case len(c.seen) == maxNodes:
		return fmt.Errorf("the expression has more than %d nodes", maxNodes)
	}
	c.seen[n] = true
	switch {
	case n.isVariable() && !slices.Contains(c.names, n.name) && !c.open:
		return fmt.Errorf("%q is not among the names %q", n.name, c.names)
	case n.isVariable() && !slices.Contains(c.names, n.name):
		c.names = append(c.names, n.name)
	case n.args != nil:
		if _, err := lookup(n.name, len(n.args)); err != nil {
			return err
		}
		if t := n.fixedType(); t.Size() >= 4 && t != op.Float32 {
			c.manner.FloatBits = 64
		}
	}
	for _, arg := range n.args {
		if err := c.visit(arg.node); err != nil {
			return err
		}
	}
	return nil
}

// fixedType is the type that a comparison or a cast gives, and Invalid for any other node.
func (n *node) fixedType() op.DType {
	if f, _ := expr.Lookup(n.name); f.Truth && n.args != nil {
		return op.Bool
	}
	for t := op.Bool; t.IsElement() && n.args != nil; t++ {
		if t.String() == n.name {
			return t
		}
	}
	return op.Invalid
}

// Names returns the names of the kernel's arguments, in order.
func (k *Kernel) Names() []string { return slices.Clone(k.names) }

// WithFastMath returns the kernel with a GPU's quicker forms of division, sqrt,
// exp, log, tanh, sigmoid, silu, gelu, gelu_tanh, sin, cos and tan in float32. They can be
// off by 5e-4 of the result or of 1, and treat denormals as 0. A GPU may then also
// round a product and the sum after it only once. The CPU is not affected.
func (k *Kernel) WithFastMath() *Kernel {
	fast := k.clone()
	fast.manner.FastMath = true
	return fast
}

// WithOverflowCheck returns the kernel with a check of its float16 values. It ends the scope with [tenon.ErrOverflow],
// on a GPU at the next wait, if a finite result is too large to be stored as float16. It also does so if a float16 input
// holds an infinity or a NaN, as an earlier operator that overflowed leaves those. That second check stops for the rest of
// the outermost scope once such a kernel has stored an infinity or a NaN as float16 that did not come from float16.
//
// The kernel must have one output, and cannot be an epilogue. Its gradient is not checked.
func (k *Kernel) WithOverflowCheck() *Kernel {
	if k.checking.Load() == nil {
		checking := k.clone()
		checking.manner.Watched = true
		k.checking.Store(checking)
	}
	return k.checking.Load()
}

func (k *Kernel) clone() *Kernel {
	return &Kernel{names: k.names, outputs: k.outputs, types: k.types, manner: k.manner}
}

// Apply runs a kernel that has one output. Each argument is a [*tenon.Tensor]
// or a Go number, and one at least is a tensor. A graph keeps the numbers that
// it was captured with: pass a tensor of one element for a value that changes.
func (k *Kernel) Apply(s *tenon.Scope, args ...any) *tenon.Tensor {
	return hook.Express(s, k.single(k.bind(args))).([]*tenon.Tensor)[0]
}

// ApplyAll is [Kernel.Apply] for any number of outputs.
func (k *Kernel) ApplyAll(s *tenon.Scope, args ...any) []*tenon.Tensor {
	return hook.Express(s, k.bind(args)).([]*tenon.Tensor)
}

// Epilogue returns an option with which a product or a convolution applies the
// kernel in place of an activation. The result is the kernel's first argument,
// and these are the others.
//
// It takes no pass of its own where there is at most one other tensor, of the
// result's type, with no [tenon.Residual] beside it, and no gradient is wanted.
func (k *Kernel) Epilogue(args ...any) tenon.Option {
	e := k.single(k.bind(append([]any{(*tenon.Tensor)(nil)}, args...)))
	if k.manner.Watched {
		e.Err = errors.New("a kernel with an overflow check cannot be an epilogue")
	}
	return hook.Epilogue(e).(tenon.Option)
}

func (k *Kernel) single(e *hook.Expression) *hook.Expression {
	if len(k.outputs) > 1 {
		e.Err = fmt.Errorf("the kernel has %d outputs; use ApplyAll", len(k.outputs))
	}
	return e
}

func (k *Kernel) bind(args []any) *hook.Expression {
	e := &hook.Expression{Types: k.types, Scalars: make([]float64, 1, 4)}
	if len(args) != len(k.names) {
		e.Err = fmt.Errorf("the kernel takes %d arguments, %q, not %d", len(k.names), k.names, len(args))
		return e
	}
	if k.manner.Watched && len(k.outputs) > 1 {
		e.Err = fmt.Errorf("an overflow check needs a kernel with one output, not %d", len(k.outputs))
	}
	var tensors op.OperandSet
	for i, arg := range args {
		if t, ok := arg.(*tenon.Tensor); ok {
			e.Inputs, tensors = append(e.Inputs, t), tensors|1<<i
		} else if v := reflect.ValueOf(arg); v.CanFloat() || v.CanInt() || v.CanUint() {
			e.Scalars = append(e.Scalars, v.Convert(reflect.TypeFor[float64]()).Float())
		} else {
			e.Err = fmt.Errorf("the argument %q must be a tensor or a number, not a %T", k.names[i], arg)
		}
	}
	if e.Err == nil && tensors == 0 {
		e.Err = errors.New("one argument at least must be a tensor")
	}
	if e.Err == nil {
		e.Program = k.program(tensors)
	}
	return e
}

// program refers to arguments by position alone, so no name reaches generated code.
func (k *Kernel) program(tensors op.OperandSet) *expr.Program {
	if known, ok := k.programs.Load(tensors); ok {
		return known.(*expr.Program)
	}
	variables, built, inputs := map[string]*expr.Expr{}, map[*node]*expr.Expr{}, 0
	for i, name := range k.names {
		if variables[name] = expr.Scalar(1 + i - inputs); tensors.Has(i) {
			variables[name] = expr.Input(inputs)
			inputs++
		}
	}
	var build func(list []Expr) []*expr.Expr
	build = func(list []Expr) (results []*expr.Expr) {
		for _, e := range list {
			switch n := e.node; {
			case built[n] != nil:
			case n.isVariable():
				built[n] = variables[n.name]
			case n.args == nil:
				built[n] = expr.Const(n.value)
			default:
				f, _ := expr.Lookup(n.name)
				built[n] = f.Build(build(n.args)...)
			}
			results = append(results, built[e.node])
		}
		return results
	}
	p := k.manner.Compile(inputs, build(k.outputs)...)
	k.programs.Store(tensors, p)
	return p
}
