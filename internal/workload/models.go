package workload

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/onnx"
)

// A network is an ONNX graph with random weights, in the form that PyTorch exports.
type network struct {
	onnxbuild.Graph
	random *rand.Rand
	t      tenon.DType // Float32 or Float64, with the same values
}

type attributes = onnxbuild.Attributes

func (n *network) constant(values []float32, shape ...int) string {
	a := tenon.NewArray(values)
	if n.t == tenon.Float64 {
		a = tenon.NewArray(tenon.Values[float64](a))
	}
	a.Shape = shape
	return n.Constant(a)
}

func (n *network) number(v float64) string { return n.constant([]float32{float32(v)}) }

// weights are uniform, around a centre.
func (n *network) weights(centre, bound float64, shape ...int) string {
	values := make([]float32, tenon.Array{Shape: shape}.Len())
	for i := range values {
		values[i] = float32(centre + bound*(2*n.random.Float64()-1))
	}
	return n.constant(values, shape...)
}

// parse builds a network in a type, with the same weights each time, and loads it.
func parse(s *tenon.Scope, t tenon.DType, build func(*network), options ...onnx.Option) *onnx.Model {
	n := &network{random: rand.New(rand.NewPCG(3, 4)), t: t}
	build(n)
	model, err := onnx.Parse(s.Device(), n.Model(17), options...)
	if err != nil {
		panic(&tenon.Error{Op: "Parse", Kind: tenon.ErrDevice, Err: err})
	}
	return model
}

// inference runs a network on inputs that lie on the device. The check takes the first and the last of the batch.
func inference(src *source, t elementType, build func(*network), inputs map[string]*tenon.Tensor) *Trial {
	var options []onnx.Option
	tolerance := winogradTolerance
	if t == f16 {
		options, tolerance = append(options, onnx.WithHalf()), deepHalfTolerance
	}
	model := parse(src.scope, tenon.Float32, build, options...)
	run := func(s *tenon.Scope, _ int) *tenon.Tensor { return model.Forward(s, inputs)["y"] }
	return &Trial{run: run, check: func(s *tenon.Scope, a *Accuracy) {
		run(s, 0) // The next is the replay, which is what is timed.
		y, reference, wide := run(s, 0), parse(s, tenon.Float64, build, onnx.WithReplayLimit(0)), map[string]*tenon.Tensor{}
		defer func() { _ = reference.Close() }()
		ends := []int{0, y.Dim(0) - 1}
		for name, x := range inputs {
			if wide[name] = pick(s, x, 0, ends); x.Type().IsFloat() {
				wide[name] = widen(s, wide[name])
			}
		}
		a.compareTensors(s, "the output", pick(s, y, 0, ends), reference.Forward(s, wide)["y"], tolerance)
	}}
}

// deepHalfTolerance is for a result that has been rounded to float16 some fifty times.
const deepHalfTolerance = 5e-3

// A resNet has bottleneck blocks, with their batch norms folded in.
type resNet struct {
	Batch  int         `json:"batch"`
	Side   int         `json:"side"`
	Width  int         `json:"width"`
	Blocks [4]int      `json:"blocks"`
	Type   elementType `json:"type"`
}

func resNet50(batch int, t elementType) resNet { return resNet{batch, 224, 64, [4]int{3, 4, 6, 3}, t} }

func (r resNet) String() string {
	return fmt.Sprintf("ResNet-%d from ONNX, batch %d, %v", 2+3*(r.Blocks[0]+r.Blocks[1]+r.Blocks[2]+r.Blocks[3]), r.Batch, r.Type)
}

func (r resNet) prepare(src *source) *Trial {
	return inference(src, r.Type, r.build, map[string]*tenon.Tensor{"x": src.uniform(f32, 1, r.Batch, 3, r.Side, r.Side)})
}

func (r resNet) build(n *network) {
	const classes = 1000
	conv := func(x string, in, out, size, stride int) string {
		window := attributes{"strides": []int{stride, stride}, "pads": []int{size / 2, size / 2, size / 2, size / 2}}
		return n.Op("Conv", window, x, n.weights(0, math.Sqrt(3/float64(in*size*size)), out, in, size, size), n.weights(0, 0.1, out))
	}
	relu := func(x string) string { return n.Op("Relu", nil, x) }
	x, in := relu(conv(n.Input("x", n.t, -1, 3, r.Side, r.Side), 3, r.Width, 7, 2)), r.Width
	x = n.Op("MaxPool", attributes{"kernel_shape": []int{3, 3}, "strides": []int{2, 2}, "pads": []int{1, 1, 1, 1}}, x)
	for stage, blocks := range r.Blocks {
		for block := range blocks {
			width, stride := r.Width<<stage, 1
			if block == 0 && stage > 0 {
				stride = 2
			}
			y := conv(relu(conv(relu(conv(x, in, width, 1, 1)), width, width, 3, stride)), width, 4*width, 1, 1)
			if block == 0 {
				x = conv(x, in, 4*width, 1, stride)
			}
			x, in = relu(n.Op("Add", nil, y, x)), 4*width
		}
	}
	x = n.Op("Flatten", nil, n.Op("GlobalAveragePool", nil, x))
	n.Output("y", n.Op("Gemm", attributes{"transB": 1}, x, n.weights(0, math.Sqrt(3/float64(in)), classes, in), n.weights(0, 0.1, classes)), n.t, -1, classes)
}

// An encoder is BERT's: embeddings, and layers of masked attention.
type encoder struct {
	Batch      int         `json:"batch"`
	Tokens     int         `json:"tokens"`
	Layers     int         `json:"layers"`
	Width      int         `json:"width"`
	Heads      int         `json:"heads"`
	Vocabulary int         `json:"vocabulary"`
	Type       elementType `json:"type"`
}

func miniLM(batch int, t elementType) encoder { return encoder{batch, 128, 6, 384, 12, 30522, t} }

func bertBase(batch int, t elementType) encoder { return encoder{batch, 128, 12, 768, 12, 30522, t} }

func (e encoder) String() string {
	return fmt.Sprintf("a BERT of %d layers and width %d from ONNX, %d×%d tokens, %v", e.Layers, e.Width, e.Batch, e.Tokens, e.Type)
}

func (e encoder) inputs(src *source) map[string]*tenon.Tensor {
	return map[string]*tenon.Tensor{"ids": src.indices(e.Vocabulary, e.Batch, e.Tokens), "mask": src.scope.Full(tenon.Int64, 1, e.Batch, e.Tokens)}
}

func (e encoder) prepare(src *source) *Trial { return inference(src, e.Type, e.build, e.inputs(src)) }

func (e encoder) build(n *network) {
	linear := func(x string, in, out int) string {
		return n.Op("Add", nil, n.weights(0, 0.1, out), n.Op("MatMul", nil, x, n.weights(0, math.Sqrt(3/float64(in)), in, out)))
	}
	norm := func(a, b string) string {
		return n.Op("LayerNormalization", attributes{"epsilon": 1e-12}, n.Op("Add", nil, a, b), n.weights(1, 0.1, e.Width), n.weights(0, 0.1, e.Width))
	}
	heads := func(x string, order ...int) string {
		return n.Op("Transpose", attributes{"perm": order}, n.Op("Reshape", nil, linear(x, e.Width, e.Width), n.Ints(0, 0, e.Heads, -1)))
	}
	seen := n.Op("Cast", attributes{"to": onnxbuild.Code(n.t)}, n.Op("Unsqueeze", nil, n.Input("mask", tenon.Int64, -1, e.Tokens), n.Ints(1, 2)))
	mask := n.Op("Mul", nil, n.Op("Sub", nil, n.number(1), seen), n.number(-math.MaxFloat32))
	x := norm(n.Op("Gather", nil, n.weights(0, 1, e.Vocabulary, e.Width), n.Input("ids", tenon.Int64, -1, e.Tokens)), n.weights(0, 1, e.Tokens, e.Width))
	for range e.Layers {
		q, k, v := heads(x, 0, 2, 1, 3), heads(x, 0, 2, 3, 1), heads(x, 0, 2, 1, 3)
		scores := n.Op("Add", nil, n.Op("Div", nil, n.Op("MatMul", nil, q, k), n.number(math.Sqrt(float64(e.Width/e.Heads)))), mask)
		mixed := n.Op("Transpose", attributes{"perm": []int{0, 2, 1, 3}}, n.Op("MatMul", nil, n.Op("Softmax", nil, scores), v))
		x = norm(linear(n.Op("Reshape", nil, mixed, n.Ints(0, 0, -1)), e.Width, e.Width), x)
		h := linear(x, e.Width, 4*e.Width)
		gate := n.Op("Add", nil, n.Op("Erf", nil, n.Op("Div", nil, h, n.number(math.Sqrt2))), n.number(1))
		x = norm(linear(n.Op("Mul", nil, n.Op("Mul", nil, h, gate), n.number(0.5)), 4*e.Width, e.Width), x)
	}
	n.Output("y", x, n.t, -1, e.Tokens, e.Width)
}
