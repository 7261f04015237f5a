package pass

import (
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/ir"
)

type valueSet map[*ir.Value]bool

func namesOf(list string) map[string]bool {
	set := map[string]bool{}
	for name := range strings.FieldsSeq(list) {
		set[name] = true
	}
	return set
}

var (
	// magnifiers turn a rounding error in an input into a different result: they jump, or are periodic.
	magnifiers = namesOf("Floor Ceil Round Sign Mod Equal Less LessOrEqual Greater GreaterOrEqual IsInf ThresholdedRelu Shrink " +
		"NonZero BitCast Sin Cos Tan")
	// views only move or repeat the elements of their first input.
	views = namesOf("Identity Dropout Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Split Slice DepthToSpace SpaceToDepth " +
		"Gather GatherElements GatherND")
	// functions has elementwise functions of one float.
	functions = namesOf("Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Tanh Ceil Floor Round Sign Erf Exp Log Sqrt Expm1 Log1p " +
		"Reciprocal Sigmoid Softplus Softsign Mish HardSwish HardSigmoid LeakyRelu ThresholdedRelu Elu Celu Selu Shrink")
	// arithmetic has the other elementwise operators of floats, and those that join or sum values.
	arithmetic = namesOf("Add Sum Sub Mul Div Max Min Pow Mod Mean Abs Neg Relu Gelu Swish GeGLU SwiGLU PRelu Where Clip Cast CastLike " +
		"Concat Pad CumSum ReduceSum ReduceMean ReduceMax ReduceMin")
)

// followsInputs reports whether a node's results follow its inputs closely, so that an error in one is an error in the other.
func followsInputs(n *ir.Node) bool {
	return !n.Custom && (functions[n.Op] || views[n.Op] || arithmetic[n.Op])
}

func castsToFloat(n *ir.Node) bool {
	return n.Op == "Cast" && file.ElementType(n.Int("to")).DType().IsFloat()
}

// findSensitive returns the values whose rounding matters, because they reach a magnifier, a cast
// to an integer, or an input that sets a shape. The passes leave their nodes as they are written.
func findSensitive(g *ir.Graph) valueSet {
	var waiting []*ir.Value
	g.Walk(func(_ *ir.Graph, n *ir.Node) {
		for i, v := range n.Inputs {
			if magnifiers[n.Op] || n.Op == "Cast" && !castsToFloat(n) || n.Schema.HostReads(i) {
				waiting = append(waiting, v)
			}
		}
	})
	sensitive := valueSet{}
	for len(waiting) > 0 {
		v := waiting[len(waiting)-1]
		if waiting = waiting[:len(waiting)-1]; v == nil || sensitive[v] {
			continue
		}
		if sensitive[v] = true; v.Producer == nil {
			continue
		}
		if followsInputs(v.Producer) {
			waiting = append(waiting, v.Producer.Inputs...)
		}
		for _, body := range v.Producer.Bodies {
			waiting = append(waiting, outputsOf(body)...)
		}
	}
	return sensitive
}

const roundingMatters = "the rounding of its result matters to a later node"

// keepRounding stops a product from taking in the scale or the sum after it, where the result is sensitive. Int32 sums are exact anyway.
func keepRounding(e *editor) {
	e.graph.Walk(func(_ *ir.Graph, n *ir.Node) {
		if slices.Contains([]string{"Add", "Sum", "Mul", "Div"}, n.Op) && !n.Custom && e.sensitive[firstOutput(n)] && n.Inputs[0].Element != tenon.Int32 {
			n.Variant = ir.Rounded
		}
	})
}
