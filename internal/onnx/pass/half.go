package pass

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// This pass carries out onnx.WithHalf. It puts casts to float16 before the products, where the time goes,
// and lets the cheap and safe operators after them stay in float16. All others get casts back to float32.
// A float32 value that is held in float16 is called narrowed.
//
// onnx.WithBFloat16 follows the same plan in bfloat16. A parameter stays in float32, and is cast in each run.
//
// An overflow in float16 gives an infinity. The kernels of the casts report it, and so do those of
// elementwise operators; see fuse.Kernel.WithOverflowCheck.

// A halfRole says how an operator can run in float16.
type halfRole struct {
	// leads is set if the operator is worth casts to float16. If not, it only follows inputs that are narrowed already.
	leads bool
	// data lists the inputs that are narrowed together, or is nil for all. The others stay as they are.
	data []int
}

var halfRoles = func() map[string]halfRole {
	roles := map[string]halfRole{
		"Attention": {true, []int{0, 1, 2, 4, 5}}, "Where": {data: []int{1, 2}}, "Pad": {data: []int{0, 2}}, "RotaryEmbedding": {data: []int{0, 1, 2}},
	}
	roles["GroupedMatMul"] = halfRole{true, []int{0, 1, 3}}
	roles[ir.Rotation], roles[ir.Rotations] = halfRole{data: []int{0, 1, 4}}, halfRole{data: []int{0, 1, 4}}
	roles[ir.GatedProduct], roles[ir.SqueezeExcite] = halfRole{leads: true}, halfRole{leads: true}
	const ms = "com.microsoft."
	roles[ms+"Attention"], roles[ms+"MultiHeadAttention"] = halfRole{true, []int{0, 1, 2, 4}}, halfRole{true, []int{0, 1, 2, 3, 6, 7}}
	roles[ms+"RotaryEmbedding"] = halfRole{data: []int{0, 2, 3}}
	roles[ms+"EmbedLayerNormalization"] = halfRole{true, []int{2, 3, 4, 5, 6}}
	for _, name := range []string{"FusedMatMul", "FusedGemm", "FusedConv", "SkipLayerNormalization"} {
		roles[ms+name] = halfRole{leads: true}
	}
	for _, name := range []string{"Gelu", "BiasGelu", "FastGelu", "QuickGelu", "SkipSimplifiedLayerNormalization"} {
		roles[ms+name] = halfRole{}
	}
	roles[ir.BlockProduct], roles["SimplifiedLayerNormalization"] = halfRole{leads: true}, halfRole{}
	add := func(role halfRole, names map[string]bool) {
		for name := range names {
			roles[name] = role
		}
	}
	add(halfRole{leads: true}, namesOf("MatMul Gemm Conv ConvTranspose Einsum"))
	add(halfRole{}, namesOf("Add Sum Sub Mul Div Neg Abs Max Min Clip PRelu GeGLU SwiGLU Concat LayerNormalization RMSNormalization"))
	add(halfRole{data: []int{0}}, namesOf("Relu LeakyRelu Gelu Swish HardSwish Mish BatchNormalization InstanceNormalization GroupNormalization "+
		"MaxPool AveragePool GlobalMaxPool GlobalAveragePool Resize Upsample"))
	add(halfRole{data: []int{0}}, views)
	return roles
}()

// givesStatistics has the operators whose second and third outputs stay in float32.
var givesStatistics = namesOf("BatchNormalization LayerNormalization SimplifiedLayerNormalization " +
	"com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization")

func (r halfRole) narrows(input int) bool { return r.data == nil || slices.Contains(r.data, input) }

// A halver is the state of the pass.
type halver struct {
	*editor
	needed map[*ir.Node]bool // see neededNodes
	// narrowed has the values that hold float16 in place of float32. One of an unknown type may turn
	// out to have another type, and then the casts that the pass adds do nothing.
	narrowed valueSet
	// counts has the values that come from integers alone, such as positions. Float16 holds those only up to 2,048.
	counts valueSet
	// parameters has the parameters and their views. Like constants, they are narrowed for a node that runs in half precision anyway.
	parameters valueSet
	// viewed has, for each view of a constant, that constant. If float16 holds it, the view is treated as a parameter's is.
	viewed map[*ir.Value]*ir.Value
	// cast has the float32 values that an earlier node reads in float16. A sum with one of those, such as a residual, may do so too.
	cast      valueSet
	constants map[*ir.Constant]*ir.Value // in float16, or nil for one that does not fit
}

// useHalf runs the pass if it is asked for. A model that has float16 of its own has chosen its types, and is left as it is.
func useHalf(e *editor) {
	if e.Half != 0 && e.hasHalf {
		e.Half = 0
		e.outcome.decline("", "the model has half-precision values of its own")
	} else if e.Half != 0 {
		h := &halver{
			editor: e, needed: neededNodes(e.graph), narrowed: valueSet{}, counts: valueSet{}, parameters: valueSet{},
			viewed: map[*ir.Value]*ir.Value{}, cast: valueSet{}, constants: map[*ir.Constant]*ir.Value{},
		}
		h.convert(e.graph)
	}
}

// mayBeFloat32 reports whether a value has that type, or an unknown one.
func mayBeFloat32(v *ir.Value) bool {
	return v != nil && (v.Element == tenon.Float32 || v.Element == 0)
}

func (h *halver) convert(g *ir.Graph) {
	type use struct {
		op    string
		input *ir.Value
	}
	nodes, added := g.Nodes, map[use]*ir.Value{}
	shared := func(n *ir.Node, op string, v *ir.Value) *ir.Value {
		if added[use{op, v}] == nil {
			added[use{op, v}] = appendNode(g, n.Name, op, v)
		}
		return added[use{op, v}]
	}
	g.Nodes = nil
	for _, n := range nodes {
		h.noteCounts(n)
		for _, body := range n.Bodies {
			h.convert(body)
		}
		role, inHalf := h.roleOf(n)
		if counted := role.leads && h.needed[n]; counted && inHalf {
			h.outcome.Applied++
		} else if counted {
			h.outcome.decline(n.Name, "half precision would spoil an operand or the result")
		}
		n.Inputs = slices.Clone(n.Inputs)
		if scores := slices.IndexFunc(n.Inputs, func(v *ir.Value) bool { return h.narrowed[v] }); scores >= 0 && !inHalf && h.maskedScores[firstOutput(n)] {
			if mask := n.Inputs[1-scores]; h.Half == tenon.Float16 && !h.narrowed[mask] && !h.counts[mask] { // A mask made from integers is finite.
				n.Inputs[1-scores] = shared(n, ir.CheckMask, mask)
			}
		}
		for i, v := range n.Inputs {
			switch wanted := inHalf && role.narrows(i); {
			case v == nil || n.ReadsOnlyShape() || wanted == h.narrowed[v]:
			case !wanted: // Each reader has its own cast, which fuses with it.
				n.Inputs[i] = appendNode(g, n.Name, ir.ToFloat32, v)
			case v.Constant != nil:
				n.Inputs[i] = h.halfConstant(v)
			default:
				n.Inputs[i], h.cast[v] = shared(n, ir.ToHalf, v), h.cast[v] || h.needed[n] && v.Graph == g
			}
		}
		for i, v := range n.Outputs {
			isStatistic := i > 0 && i < 3 && givesStatistics[n.Op]
			h.narrowed[v] = inHalf && mayBeFloat32(v) && !isStatistic
		}
		g.Nodes = append(g.Nodes, n)
		h.followParameter(g, n)
		h.followConstant(n)
	}
	for i, p := range g.Outputs {
		if h.narrowed[p.Value] {
			g.Outputs[i].Value = appendNode(g, p.Name, ir.ToFloat32, p.Value)
		}
	}
}

func (h *halver) isParameter(v *ir.Value) bool {
	return v != nil && (v.Parameter != nil || h.parameters[v])
}

// followConstant marks the views of a constant.
func (h *halver) followConstant(n *ir.Node) {
	if n.Custom || !views[n.Op] || h.narrowed[firstOutput(n)] {
		return
	} else if x := n.Inputs[0]; x.Constant != nil {
		h.viewed[firstOutput(n)] = x
	} else if h.viewed[x] != nil {
		h.viewed[firstOutput(n)] = h.viewed[x]
	}
}

// mayFollow reports whether a node may read a float32 value in float16, given that it has another input which is narrowed.
func (h *halver) mayFollow(n *ir.Node, v *ir.Value) bool {
	return n.Op == "Add" && h.cast[v] || (n.Op == "Add" || n.Op == "Concat") && h.viewed[v] != nil && h.halfConstant(h.viewed[v]) != nil
}

// followParameter marks the views of a parameter. From a trained embedding table, it narrows the rows that are picked, which is less work than narrowing the table.
func (h *halver) followParameter(g *ir.Graph, n *ir.Node) {
	if n.Custom || !views[n.Op] || !h.isParameter(n.Inputs[0]) {
		return
	}
	if rows := n.Outputs[0]; n.Op == "Gather" && isEmbedding(n.Inputs[0].Parameter) && rows != nil && !h.sensitive[rows] {
		rows.Producer = &ir.Node{Name: n.Name, Op: ir.ToHalf, Inputs: []*ir.Value{setOutput(g, n)}, Outputs: []*ir.Value{rows}}
		g.Nodes, h.narrowed[rows] = append(g.Nodes, rows.Producer), true
		return
	}
	for _, v := range n.Outputs {
		h.parameters[v] = true
	}
}

// noteCounts marks the results of a node that makes floats from integers, or computes on such floats and constants alone.
func (h *halver) noteCounts(n *ir.Node) {
	isCount := func(v *ir.Value) bool { return h.counts[v] }
	isComputed := func(v *ir.Value) bool { return v != nil && v.Constant == nil && !h.counts[v] }
	var counts bool
	switch inputs := n.Inputs; {
	case n.Op == "Range" || n.Op == "CumSum":
		counts = true
	case castsToFloat(n) || n.Op == "CastLike":
		from := inputs[0].Element
		counts = h.counts[inputs[0]] || from == 0 || !from.IsFloat() && from.Size() > 1
	case followsInputs(n) && n.Op != "Sin" && n.Op != "Cos":
		if views[n.Op] {
			inputs = inputs[:1]
		}
		counts = slices.ContainsFunc(inputs, isCount) && !slices.ContainsFunc(inputs, isComputed)
	}
	for _, v := range n.Outputs {
		h.counts[v] = v != nil && counts
	}
}

// roleOf reports whether a node runs in float16.
func (h *halver) roleOf(n *ir.Node) (role halfRole, inHalf bool) {
	role, ok := halfRoles[n.Op]
	if n.Op == "ReduceMean" && !n.Custom && isMeanOfPixels(n) {
		role, ok = halfRoles["GlobalAveragePool"]
	}
	switch {
	case !ok || n.Custom || !slices.ContainsFunc(n.Outputs, mayBeFloat32) || slices.ContainsFunc(n.Outputs, func(v *ir.Value) bool { return h.sensitive[v] }),
		n.Op == "Mul" && n.Inputs[0] == n.Inputs[1],                                       // A square overflows from 256 on.
		n.Op == "Div" && !isNonZeroNumber(n.Inputs[1]),                                    // The divisor may be tiny, or 0.
		n.Op == "Einsum" && len(n.Inputs) != 2,                                            // It is a sum, or rounds between its products.
		strings.HasSuffix(n.Op, "Attention") && len(n.Outputs) > 3 && n.Outputs[3] != nil: // The scores hold the mask's numbers.
		return role, false
	}
	if isNorm := n.Op == "LayerNormalization" || n.Op == "RMSNormalization"; isNorm && slices.ContainsFunc(n.Inputs[1:], h.isParameter) {
		role.data = []int{0} // The norm's kernel takes float32 weights as they are.
	}
	inHalf = role.leads || n.Op == "Gather" && isEmbedding(n.Inputs[0].Constant)
	for i, v := range n.Inputs {
		if v != nil && role.narrows(i) && v.Constant == nil && !h.isParameter(v) {
			leads := h.narrowed[v] || role.leads
			if h.counts[v] || !leads && !h.mayFollow(n, v) {
				return role, false
			}
			inHalf = inHalf || leads
		}
	}
	for i, v := range n.Inputs {
		inHalf = inHalf && (v == nil || !role.narrows(i) || v.Constant == nil || h.halfConstant(v) != nil)
	}
	return role, inHalf
}

func isNonZeroNumber(v *ir.Value) bool {
	return v.Constant != nil && v.Constant.Len() == 1 && tenon.Values[float64](v.Constant.Array)[0] != 0
}

// isEmbedding reports whether c, which may be nil, is a table of vectors that is large enough to be worth narrowing.
func isEmbedding(c *ir.Constant) bool {
	const leastElements = 1 << 12
	return c != nil && c.Type == tenon.Float32 && len(c.Shape) > 1 && c.Len() >= leastElements
}

// halfConstant returns a float32 constant in float16, and any other as it is. It returns nil if float16
// cannot hold the constant: its largest magnitude is beyond float16's normal numbers, and is not 0.
func (h *halver) halfConstant(v *ir.Value) *ir.Value {
	const smallestNormal, largest = 0x1p-14, 65504
	if v.Constant.Type != tenon.Float32 {
		return v
	} else if narrow, known := h.constants[v.Constant]; known {
		return narrow
	}
	h.constants[v.Constant] = nil
	// If the host lacks the memory, the constant stays in float32, which is right too.
	_ = h.Host.Infer(context.Background(), func(scope *tenon.Scope) error {
		x, size := file.Upload(scope, v.Constant.Array, new([]byte)), 0.0
		if x.Len() > 0 {
			size = math.Max(scope.Item(scope.Max(x)), -scope.Item(scope.Min(x)))
		}
		if size == 0 || size >= smallestNormal && size <= largest {
			h.constants[v.Constant] = newConstant(tenon.ToArray(scope, scope.Cast(x, h.Half)))
		}
		return nil
	})
	return h.constants[v.Constant]
}

// appendNode appends to g a node that reads v, and returns its result.
func appendNode(g *ir.Graph, name, op string, v *ir.Value) *ir.Value {
	n := &ir.Node{Name: name, Op: op, Inputs: []*ir.Value{v}}
	g.Nodes = append(g.Nodes, n)
	return setOutput(g, n)
}
