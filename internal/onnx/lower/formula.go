package lower

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tenon/tenon"
)

// A formula is elementwise work that has not run yet. A chain of formulas runs as one kernel, or in
// the epilogue of a product. Each result in the chain is rounded to its type, as if it had been stored.
type formula struct {
	name string
	text string // in package fuse's language, with $1 for the first argument
	args []*value

	// These describe the whole chain that ends here.
	nodes, leaves int
	product       *value // the pending product among its leaves, or nil; there is then at most one other leaf
	inFloat64     bool   // its kernel computes in float64
	leavesHalf    bool   // it takes a value out of WithHalf's float16

	factor float64 // not 0 if the formula only scales its first argument
}

// The limits of one pass. An operator's own formula has at most four arguments.
const maxFormulaNodes, maxFormulaLeaves = 32, 6

var activations = map[string]tenon.Activation{"relu($1)": tenon.ReLU, "gelu($1)": tenon.GELU, "gelu_tanh($1)": tenon.GELUTanh, "silu($1)": tenon.SiLU}

func literal(v float64) string {
	switch {
	case math.IsNaN(v):
		return "(inf - inf)"
	case math.IsInf(v, 1):
		return "inf"
	case math.IsInf(v, -1):
		return "(-inf)"
	}
	return "(" + strconv.FormatFloat(v, 'g', -1, 64) + ")"
}

// literal returns a constant that can be compiled in. A number that changes from run to run would compile a kernel each time.
func (c *call) literal(v *value) (float64, bool) {
	if v == nil || !v.constant || c.hosted {
		return 0, false
	}
	return v.number()
}

// materialized computes v if it is pending, and otherwise returns it as it is. v may be nil.
func (c *call) materialized(v *value) *value {
	if v == nil || v.pending == nil {
		return v
	}
	return computed(c.tensor(v))
}

// formula returns a pending result of the type t. It is exact for floats, bools and integers of 8 bits.
func (c *call) formula(t tenon.DType, text string, args ...*value) *value {
	f := &formula{name: c.op, text: text, args: slices.Clone(args), nodes: 1, inFloat64: needsFloat64(t)}
	var shapes [][]int
	variables := 0
	for _, arg := range args {
		shapes = append(shapes, arg.shape)
		if _, fixed := c.literal(arg); !fixed {
			variables, f.inFloat64 = variables+1, f.inFloat64 || needsFloat64(arg.dtype)
		}
	}
	result := &value{dtype: t, shape: c.broadcast(shapes...), pending: f}
	args = c.withOneLayer(args, result.shape)
	host := c.epilogueHost(result, args, variables)
	for i, arg := range args {
		if _, fixed := c.literal(arg); fixed {
			continue
		} else if host >= 0 && i != host {
			f.args[i], f.leaves, variables = c.materialized(arg), f.leaves+1, variables-1
			continue
		}
		inline := arg.len() == result.len()
		if _, isCodes := activationCodes(arg); isCodes && !inline && c.device.Name() != "cpu" {
			arg, inline = c.unfused(arg), true // A launch costs more than dequantising a broadcast value at each use.
		}
		if d, ok := pendingAs[*dequantized](arg); ok && !d.codes.constant {
			arg = d.formula(c, arg)
		}
		variables--
		alone := f.leaves+variables == 0 || i == host
		inner, isFormula := pendingAs[*formula](arg)
		_, isProduct := pendingAs[*contraction](arg)
		_, isLayer := pendingAs[*integerLayer](arg)
		switch {
		case isFormula && inline && (alone || inner.product == nil) && inner.inFloat64 == f.inFloat64 &&
			f.nodes+inner.nodes <= maxFormulaNodes && f.leaves+inner.leaves+variables <= maxFormulaLeaves:
			f.nodes, f.leaves, f.product = f.nodes+inner.nodes, f.leaves+inner.leaves, cmp.Or(f.product, inner.product)
			f.leavesHalf = f.leavesHalf || inner.leavesHalf
		case isLayer:
			f.leaves++
		case isProduct && alone:
			f.leaves, f.product = f.leaves+1, arg
		default:
			if isProduct || isFormula && inner.product != nil {
				c.explain("%s is not fused into a product, as it reads more or other tensors than an epilogue can", c.op)
			} else if isFormula && arg.len() == result.len() {
				c.explain("%s starts a new pass, as the chain before it is full or has another precision", c.op)
			}
			arg, f.leaves = c.materialized(arg), f.leaves+1
		}
		f.args[i] = arg
	}
	return result
}

// epilogueHost returns which of two arguments is a pending product whose epilogue can read the other, as in a gated
// feed-forward layer, or −1. That pays in wide types on the CPU, and for the matrix products that WithHalf narrows on a GPU.
func (c *call) epilogueHost(result *value, args []*value, variables int) int {
	fits := func(v *value) bool { return v.dtype == result.dtype && slices.Equal(v.shape, result.shape) }
	if len(args) != 2 || variables != 2 || args[0] == args[1] || !fits(args[0]) || !fits(args[1]) {
		return -1
	}
	onCPU := c.device.Name() == "cpu"
	if onCPU && isHalf(result.dtype) || !onCPU && !c.isNarrowed(result.dtype) {
		return -1
	}
	for i, v := range slices.Backward(args) {
		if f, ok := pendingAs[*formula](v); ok && f.product != nil && f.leaves == 1 && !f.leavesHalf {
			v = f.product
		}
		if p, ok := pendingAs[*contraction](v); ok && fits(v) && p.residual == nil && p.b.pending == nil && (onCPU || p.convolve == nil) {
			return i
		}
	}
	return -1
}

func isHalf(t tenon.DType) bool { return t == tenon.Float16 || t == tenon.BFloat16 }

// needsFloat64 reports whether float32 cannot hold every value of t.
func needsFloat64(t tenon.DType) bool { return t.Size() >= 4 && t != tenon.Float32 }

// rounded returns the text of an expression whose result is rounded to t. The float16 of WithHalf
// stands for float32, so it is rounded to float16 only when it is stored.
func (c *call) rounded(t tenon.DType, text string) string {
	if !t.IsFloat() || c.isNarrowed(t) {
		return text
	}
	return t.String() + "(" + text + ")"
}

func (f *formula) operands() []*value { return f.args }

func (f *formula) label() string {
	var names []string
	for _, arg := range f.args {
		if arg.pending != nil {
			names = append(names, arg.pending.label())
		}
	}
	return strings.Join(append(names, f.name), "+")
}

// A spelling is a formula as definitions, over leaves named x0, x1 and so on.
type spelling struct {
	*call
	text        strings.Builder
	definitions int
	leaves      []*value
}

func (s *spelling) spell(v *value) string {
	if number, ok := s.literal(v); ok {
		return literal(number)
	}
	f, ok := pendingAs[*formula](v)
	if !ok {
		if !slices.Contains(s.leaves, v) {
			s.leaves = append(s.leaves, v)
		}
		name := "x" + strconv.Itoa(slices.Index(s.leaves, v))
		if _, isProduct := pendingAs[*contraction](v); isProduct {
			return s.rounded(v.dtype, name) // An epilogue gets the sums before they are rounded.
		}
		return name
	}
	text := f.text
	for i, arg := range f.args {
		text = strings.ReplaceAll(text, "$"+strconv.Itoa(i+1), s.spell(arg))
	}
	s.definitions++
	fmt.Fprintf(&s.text, "t%d = %s; ", s.definitions, s.rounded(v.dtype, text))
	return "t" + strconv.Itoa(s.definitions)
}

// epilogue returns the spelt formula as an option for the product that is its first leaf. last names its result.
func (s *spelling) epilogue(f *formula, last string) tenon.Option {
	if activation, plain := activations[f.text]; plain && f.nodes == 1 {
		return activation
	}
	return s.kernel(s.text.String()+last, len(s.leaves)).Epilogue(table(s.call, len(s.leaves)-1, func(i int) any { return s.tensor(s.leaves[1+i]) })...)
}

func (f *formula) compute(c *call, v *value) *tensor {
	if y := c.wideProduct(v); y != nil {
		return y
	} else if y := c.inBands(v); y != nil {
		return y
	}
	s := spelling{call: c}
	if f.product != nil {
		s.leaves = []*value{f.product}
	}
	last := s.spell(v)
	if len(s.leaves) == 0 {
		s.leaves = f.args[:1] // A kernel needs a tensor, even if it reads none.
	}
	if y := s.finishLayer(v, last); y != nil {
		return y
	}
	if p, ok := pendingAs[*contraction](s.leaves[0]); ok && s.leaves[0].dtype == v.dtype && !f.leavesHalf {
		return c.Reshape(p.finish(c, s.epilogue(f, last)), v.shape...)
	}
	operands, watched := make([]*tensor, len(s.leaves)), c.isNarrowed(v.dtype)
	for i, leaf := range s.leaves {
		operands[i], watched = c.tensor(leaf), watched || c.isNarrowed(leaf.dtype)
	}
	watched = watched && c.Half == tenon.Float16 // Bfloat16 has the range of float32.
	if x := c.tensor(s.leaves[0]); f.text == "$1" && f.nodes == 1 && !watched && c.Tracks(x) {
		return c.Cast(x, v.dtype) // Its gradient takes one pass less than a kernel's.
	}
	kernel := c.kernel(fmt.Sprintf("%s%v(%s)", s.text.String(), v.dtype, last), len(operands))
	if watched {
		kernel = kernel.WithOverflowCheck()
	}
	cut := c.withoutRepeats(operands, v.shape)
	y := kernel.Apply(c.Scope, table(c, len(operands), func(i int) any { return operands[i] })...)
	if cut {
		return c.Broadcast(y, v.shape...)
	}
	return c.Reshape(y, v.shape...)
}
