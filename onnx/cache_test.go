package onnx_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
)

// The decoders of these tests have four heads of queries, which share two of keys and values.
const cacheHeads, cacheWidth = 2, 16

// decoder returns one layer of attention, with the inputs k and v for its pasts. attend gives the result and the two presents.
func decoder(attend func(g *graph, q, k, v string) []string) []byte {
	var g graph
	g.Input("k", f32, 1, cacheHeads, -1, cacheWidth)
	g.Input("v", f32, 1, cacheHeads, -1, cacheWidth)
	x := g.Input("x", f32, 1, -1, 2*cacheHeads*cacheWidth)
	half := func(i int) string {
		return g.Op("Slice", nil, x, g.Ints(i*cacheHeads*cacheWidth), g.Ints((i+1)*cacheHeads*cacheWidth), g.Ints(2))
	}
	for i, result := range attend(&g, x, half(0), half(1)) {
		g.Output([]string{"y", "keys", "values"}[i], result, f32)
	}
	return g.Model(23)
}

// writtenOut attends as an exporter spells it. It has no mask, so it is right for one new token.
func writtenOut(g *graph, q, k, v string) []string {
	headed := func(x string) string {
		return g.Op("Transpose", attributes{"perm": []int{0, 2, 1, 3}}, g.Op("Reshape", nil, x, g.Ints(0, 0, -1, cacheWidth)))
	}
	repeated := func(x string) string {
		x = g.Op("Expand", nil, g.Op("Unsqueeze", nil, x, g.Ints(2)), g.Ints(1, 1, 2, 1, 1))
		return g.Op("Reshape", nil, x, g.Ints(1, 2*cacheHeads, -1, cacheWidth))
	}
	scaled := func(x string) string { return g.Op("Mul", nil, x, g.Constant(onnxbuild.Scalar[float32](0.5))) }
	k, v = g.Op("Concat", attributes{"axis": -2}, "k", headed(k)), g.Op("Concat", attributes{"axis": 2}, "v", headed(v))
	weights := g.Op("Softmax", nil, g.Op("MatMul", nil, scaled(headed(q)), scaled(g.Op("Transpose", attributes{"perm": []int{0, 1, 3, 2}}, repeated(k)))))
	weights = g.Op("Where", nil, g.Op("IsNaN", nil, weights), g.Constant(onnxbuild.Scalar[float32](0)), weights)
	y := g.Op("Transpose", attributes{"perm": []int{0, 2, 1, 3}}, g.Op("MatMul", nil, weights, repeated(v)))
	return []string{g.Op("Reshape", nil, y, g.Ints(0, 0, -1)), k, v}
}

var decoders = map[string]func(g *graph, q, k, v string) []string{
	"written out": writtenOut,
	"in a branch": func(g *graph, q, k, v string) []string {
		body := func(prefix string) *graph {
			b := &graph{Prefix: prefix}
			for i, result := range writtenOut(b, q, k, v) {
				b.Output(prefix+"ykv"[i:i+1], result, f32)
			}
			return b
		}
		g.Node("If", attributes{"then_branch": body("then"), "else_branch": body("else")}, []string{g.Constant(onnxbuild.Scalar(true))}, "a", "b", "c")
		return []string{"a", "b", "c"}
	},
	"Attention": func(g *graph, q, k, v string) []string {
		g.Node("Attention", attributes{"q_num_heads": 2 * cacheHeads, "kv_num_heads": cacheHeads}, []string{q, k, v, "", "k", "v"}, "a", "b", "c")
		return []string{"a", "b", "c"}
	},
	"GroupQueryAttention": func(g *graph, q, k, v string) []string {
		last := g.Op("Cast", castTo(tenon.Int32), g.Op("Shape", attributes{"start": 2, "end": 3}, "k"))
		inputs := []string{q, k, v, "k", "v", last, g.Op("Add", nil, last, g.Constant(tenon.NewArray([]int32{1})))}
		g.Node(microsoft+"GroupQueryAttention", attributes{"num_heads": 2 * cacheHeads, "kv_num_heads": cacheHeads}, inputs, "a", "b", "c")
		return []string{"a", "b", "c"}
	},
}

// Each step is compared with a run of the standard Attention. Every tenth is first tried with another token, and all presents are held to the end.
func TestPresentsComeBackAsPasts(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		reference := parse(t, devicetest.Open(t, "cpu"), decoder(decoders["Attention"]))
		for _, name := range slices.Sorted(maps.Keys(decoders)) {
			model, held := parse(t, dev, decoder(decoders[name])), map[*tenon.Tensor]tenon.Array{}
			devicetest.Do(t, dev, func(s *tenon.Scope) {
				empty := s.Zeros(f32, 1, cacheHeads, 0, cacheWidth)
				past := tensors{"keys": empty, "values": empty}
				step := func(seed int) tensors {
					inputs := tensors{"x": devicetest.Random(s, uint64(seed), 1, 1, 2*cacheHeads*cacheWidth), "k": past["keys"], "v": past["values"]}
					given, got := arrays{}, model.Forward(s, inputs)
					for name, x := range inputs {
						given[name] = tenon.ToArray(s, x)
					}
					for name, want := range must(reference.Run(t.Context(), given))(t) {
						held[got[name]] = want
					}
					return got
				}
				for i := range 30 {
					if i%10 == 9 {
						step(100 + i)
					}
					past = step(i)
				}
				for got, want := range held {
					if err := difference(tenon.ToArray(s, got), want, 0, 1e-3); err != nil {
						t.Fatalf("%s: %v", name, err)
					}
				}
			})
		}
	})
}

func TestAStepDoesNotCopyTheCache(t *testing.T) {
	const tokens = 1 << 14
	for name, attend := range decoders {
		dev := devicetest.Open(t, "cpu", tenon.WithThreads(1))
		model := parse(t, dev, decoder(attend))
		for range 3 { // From the second time on, the shapes are ones that could be recorded.
			devicetest.Do(t, dev, func(s *tenon.Scope) {
				cache, x := s.Zeros(f32, 1, cacheHeads, tokens, cacheWidth), s.Zeros(f32, 1, 1, 2*cacheHeads*cacheWidth)
				past := model.Forward(s, tensors{"x": x, "k": cache, "v": cache})
				past = model.Forward(s, tensors{"x": x, "k": past["keys"], "v": past["values"]}) // These have room.
				before := dev.Memory().InUse
				for range 3 {
					past = model.Forward(s, tensors{"x": x, "k": past["keys"], "v": past["values"]})
				}
				if more := dev.Memory().Peak - before; more > cache.Len() {
					t.Errorf("%s: with a cache of %v, three steps took %d bytes", name, cache, more)
				}
			})
		}
	}
}
