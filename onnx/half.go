package onnx

import (
	"context"
	"math"
	"slices"

	"github.com/tenon/tenon"
)

// WithHalf is a pass over the graph. It puts casts to float16 before the products, where the time goes,
// and lets the cheap and safe operators after them stay in float16. All others get casts back to float32.
// A float32 value that is held in float16 is called narrowed.
//
// An overflow in float16 gives an infinity. The kernels of the casts report it, and so do those of
// elementwise operators; see op.Map.Alarm.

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
	add := func(role halfRole, names map[string]bool) {
		for name := range names {
			roles[name] = role
		}
	}
	add(halfRole{leads: true}, namesOf("MatMul Gemm Conv ConvTranspose Einsum"))
	add(halfRole{}, namesOf("Add Sum Sub Mul Div Neg Abs Max Min Clip PRelu Concat LayerNormalization RMSNormalization"))
	add(halfRole{data: []int{0}}, namesOf("Relu LeakyRelu Gelu Swish HardSwish Mish BatchNormalization InstanceNormalization GroupNormalization "+
		"MaxPool AveragePool GlobalMaxPool GlobalAveragePool Resize Upsample"))
	add(halfRole{data: []int{0}}, views)
	return roles
}()

func (r halfRole) narrows(input int) bool { return r.data == nil || slices.Contains(r.data, input) }

// A halver is the state of the pass.
type halver struct {
	*builder
	sensitive slotSet
	masked    slotSet               // scores with a mask added, which a softmax with no guard reads
	types     map[*slot]tenon.DType // 0 where the load cannot tell, as after a user's operator
	// narrowed has the slots that hold float16 in place of float32. One of an unknown type may turn
	// out to have another type, and then the casts that the pass adds do nothing.
	narrowed slotSet
	// counts has the values that come from integers alone, such as positions. Float16 holds those only up to 2,048.
	counts    slotSet
	constants map[*value]*slot // in float16, or nil for one that does not fit
}

// useHalf applies WithHalf. A model that has float16 of its own has chosen its types, and is left as it is.
func (b *builder) useHalf(g *graph, sensitive, masked slotSet) {
	if !b.half {
		return
	}
	h := &halver{b, sensitive, masked, map[*slot]tenon.DType{}, slotSet{}, slotSet{}, map[*value]*slot{}}
	for v, s := range b.slotOf {
		h.types[s], b.half = v.Element, b.half && v.Element != tenon.Float16
	}
	if b.half {
		h.convert(g)
	}
}

// mayBeFloat32 reports whether a slot has that type, or an unknown one.
func (h *halver) mayBeFloat32(s *slot) bool {
	return s != nil && (h.types[s] == tenon.Float32 || h.types[s] == 0)
}

func (h *halver) convert(g *graph) {
	type use struct {
		op    string
		input *slot
	}
	nodes, added := g.nodes, map[use]*slot{}
	shared := func(n *node, op string, s *slot) *slot {
		if added[use{op, s}] == nil {
			added[use{op, s}] = h.addNode(g, n.name, op, s)
		}
		return added[use{op, s}]
	}
	g.nodes = nil
	for _, n := range nodes {
		h.noteCounts(n)
		for _, body := range n.bodies {
			h.convert(body)
		}
		role, inHalf := h.roleOf(n)
		n.in = slices.Clone(n.in)
		if scores := slices.IndexFunc(n.in, func(s *slot) bool { return h.narrowed[s] }); scores >= 0 && !inHalf && h.masked[firstOr(n.out, nil)] {
			if mask := n.in[1-scores]; !h.narrowed[mask] && !h.counts[mask] { // A mask made from integers is finite.
				n.in[1-scores] = shared(n, checkMask, mask)
			}
		}
		for i, s := range n.in {
			switch wanted := inHalf && role.narrows(i); {
			case s == nil || n.shapeOnly || wanted == h.narrowed[s]:
			case !wanted: // Each reader has its own cast, which fuses with it.
				n.in[i] = h.addNode(g, n.name, toFloat32, s)
			case s.constant != nil:
				n.in[i] = h.halfConstant(s)
			default:
				n.in[i] = shared(n, toFloat16, s)
			}
		}
		for i, s := range n.out {
			isStatistic := i > 0 && (n.op == "LayerNormalization" || n.op == "BatchNormalization")
			h.narrowed[s] = inHalf && h.mayBeFloat32(s) && !isStatistic
		}
		g.nodes = append(g.nodes, n)
	}
	for i, s := range g.outputs {
		if h.narrowed[s] {
			g.outputs[i] = h.addNode(g, g.ports[i].Name, toFloat32, s)
		}
	}
}

// noteCounts marks the results of a node that makes floats from integers, or computes on such floats and constants alone.
func (h *halver) noteCounts(n *node) {
	isCount := func(s *slot) bool { return h.counts[s] }
	isComputed := func(s *slot) bool { return s != nil && s.constant == nil && !h.counts[s] }
	var counts bool
	switch inputs := n.in; {
	case n.op == "Range" || n.op == "CumSum":
		counts = true
	case n.castsToFloat() || n.op == "CastLike":
		from := h.types[inputs[0]]
		counts = h.counts[inputs[0]] || from == 0 || !from.IsFloat() && from.Size() > 1
	case n.handsOn() && n.op != "Sin" && n.op != "Cos":
		if views[n.op] {
			inputs = inputs[:1]
		}
		counts = slices.ContainsFunc(inputs, isCount) && !slices.ContainsFunc(inputs, isComputed)
	}
	for _, s := range n.out {
		h.counts[s] = s != nil && counts
	}
}

// roleOf reports whether a node runs in float16.
func (h *halver) roleOf(n *node) (role halfRole, inHalf bool) {
	role, ok := halfRoles[n.op]
	switch {
	case !ok || n.opaque || !slices.ContainsFunc(n.out, h.mayBeFloat32) || slices.ContainsFunc(n.out, func(s *slot) bool { return h.sensitive[s] }),
		n.op == "Mul" && n.in[0] == n.in[1],                      // A square overflows from 256 on.
		n.op == "Div" && !isNonZeroNumber(n.in[1]),               // The divisor may be tiny, or 0.
		n.op == "Einsum" && len(n.in) != 2,                       // It is a sum, or rounds between its products.
		n.op == "Attention" && len(n.out) > 3 && n.out[3] != nil: // The scores hold the mask's numbers.
		return role, false
	}
	inHalf = role.leads || n.op == "Gather" && isEmbedding(n.in[0])
	for i, s := range n.in {
		if s != nil && role.narrows(i) && s.constant == nil {
			if h.counts[s] || !h.narrowed[s] && !role.leads {
				return role, false
			}
			inHalf = true
		}
	}
	for i, s := range n.in {
		inHalf = inHalf && (s == nil || !role.narrows(i) || s.constant == nil || h.halfConstant(s) != nil)
	}
	return role, inHalf
}

func isNonZeroNumber(s *slot) bool {
	v, ok := s.constant.number()
	return ok && v != 0
}

// isEmbedding reports whether a slot is a table of vectors that is large enough to be worth narrowing.
func isEmbedding(s *slot) bool {
	const leastElements = 1 << 12
	return s.constant != nil && s.constant.dtype == tenon.Float32 && len(s.constant.shape) > 1 && s.constant.len() >= leastElements
}

// halfConstant returns a float32 constant in float16, and any other as it is. It returns nil if float16
// cannot hold the constant: its largest magnitude is beyond float16's normal numbers, and is not 0.
func (h *halver) halfConstant(s *slot) *slot {
	const smallestNormal, largest = 0x1p-14, 65504
	if s.constant.dtype != tenon.Float32 {
		return s
	} else if narrow, known := h.constants[s.constant]; known {
		return narrow
	}
	h.constants[s.constant] = nil
	// If the host lacks the memory, the constant stays in float32, which is right too.
	_ = h.host.Infer(context.Background(), func(scope *tenon.Scope) error {
		x, size := uploadInParts(scope, *s.constant.array, new([]byte)), 0.0
		if x.Len() > 0 {
			size = math.Max(scope.Item(scope.Max(x)), -scope.Item(scope.Min(x)))
		}
		if size == 0 || size >= smallestNormal && size <= largest {
			h.constants[s.constant] = h.newConstant(tenon.ToArray(scope, scope.Cast(x, tenon.Float16)))
		}
		return nil
	})
	return h.constants[s.constant]
}

// The operators of the nodes that the pass adds.
const toFloat16, toFloat32, checkMask = "ToFloat16", "ToFloat32", "CheckMask"

// addNode appends to g a node that reads s, and returns its result.
func (h *halver) addNode(g *graph, name, op string, s *slot) *slot {
	f := map[string]func(*call, *value) *value{toFloat16: (*call).narrow, toFloat32: (*call).widen, checkMask: (*call).checkMask}[op]
	n := &node{name: name, op: op, in: []*slot{s}, out: []*slot{h.newSlot(g)}}
	n.compute = func(c *call) []*value { return []*value{f(c, c.input(0))} }
	n.opaque = op == checkMask // It must run on the device, even for a constant.
	n.out[0].producer, g.nodes = n, append(g.nodes, n)
	return n.out[0]
}
