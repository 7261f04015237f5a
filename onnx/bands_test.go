package onnx_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/onnx"
)

// An invertedBlock widens 8 channels to 48, convolves each by itself, and narrows them again.
type invertedBlock struct {
	images, rows, columns  int
	size, stride, dilation int
	pads                   []int
	activation, ending     string
}

// model returns the block. If its inner images are outputs too, no convolution is fused with another.
func (b invertedBlock) model(showsInner bool) []byte {
	const narrow, wide = 8, 48
	var g graph
	inner := func(name, x string) string {
		if x = g.Op(b.activation, nil, x); showsInner {
			g.Output(name, x, f32, -1, wide, -1, -1)
		}
		return x
	}
	x := g.Input("x", f32, b.images, narrow, b.rows, b.columns)
	y := inner("widened", g.Op("Conv", nil, x, g.Constant(noise(wide, narrow, 1, 1)), g.Constant(noise(wide))))
	window := attributes{"group": wide, "strides": []int{b.stride, 1}, "dilations": []int{b.dilation, 1}, "pads": b.pads}
	y = inner("convolved", g.Op("Conv", window, y, g.Constant(noise(wide, 1, b.size, 3))))
	if b.ending != "depthwise" {
		y = g.Op("Conv", nil, y, g.Constant(noise(narrow, wide, 1, 1)), g.Constant(noise(narrow)))
	}
	if b.ending == "Add" || b.ending == "Mul" {
		y = g.Op(b.ending, nil, y, x)
	}
	g.Output("y", y, f32, -1, -1, -1, -1)
	return g.Model(18)
}

// check compares the block with its separate layers, and returns the most convolutions that one step joins.
func (b invertedBlock) check(t *testing.T, dev *tenon.Device) (joined int) {
	x := arrays{"x": noise(b.images, 8, b.rows, b.columns)}
	want, model := must(parse(t, dev, b.model(true)).Run(t.Context(), x))(t)["y"], parse(t, dev, b.model(false))
	for range 3 { // The last is a replay.
		must(0, difference(must(model.Run(t.Context(), x))(t)["y"], want, 1e-5, 1e-5))(t)
	}
	for _, step := range must(model.Profile(t.Context(), x))(t) {
		if convs := strings.Count(step.Operator, "Conv"); len(step.Calls) > 2*convs {
			joined = max(joined, convs)
		}
	}
	return joined
}

func TestWhichBlocksRunInBands(t *testing.T) {
	dev, same := devicetest.Open(t, "cpu", tenon.WithThreads(1)), []int{1, 1, 1, 1}
	for name, c := range map[string]struct {
		invertedBlock
		joined int
	}{
		"a residual":          {invertedBlock{1, 211, 130, 3, 1, 1, same, "Relu", "Add"}, 3},
		"many small images":   {invertedBlock{37, 27, 27, 3, 1, 1, same, "HardSwish", "Add"}, 3},
		"no second pointwise": {invertedBlock{1, 211, 130, 3, 2, 1, same, "Sigmoid", "depthwise"}, 2},
		"a second operand":    {invertedBlock{1, 211, 130, 3, 1, 1, same, "Relu", "Mul"}, 2},
		"rows of padding":     {invertedBlock{1, 211, 130, 3, 1, 1, []int{3, 1, 4, 1}, "Relu", ""}, 0},
		"a small image":       {invertedBlock{1, 56, 56, 3, 1, 1, same, "Relu", "Add"}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			if joined := c.check(t, dev); joined != c.joined {
				t.Errorf("%d convolutions run in bands, want %d", joined, c.joined)
			}
		})
	}
}

func TestBandsOfRandomWindows(t *testing.T) {
	dev, random := devicetest.Open(t, "cpu", tenon.WithThreads(1)), rand.New(rand.NewPCG(1, 2))
	for range 10 {
		b := invertedBlock{images: 1 + random.IntN(2), rows: 400 + random.IntN(50), columns: 64, activation: "Relu"}
		b.size, b.stride, b.dilation = 1+random.IntN(5), 1+random.IntN(3), 1+random.IntN(3)
		reach := (b.size-1)*b.dilation + 1
		b.pads = []int{random.IntN(reach), random.IntN(3), random.IntN(reach), random.IntN(3)}
		t.Run(fmt.Sprint(b), func(t *testing.T) {
			if joined := b.check(t, dev); joined != 3 {
				t.Errorf("%d convolutions run in bands, want 3", joined)
			}
		})
	}
}

func TestGradientsFlowThroughALargeBlock(t *testing.T) {
	dev, b := devicetest.Open(t, "cpu", tenon.WithThreads(1)), invertedBlock{1, 211, 130, 3, 1, 1, []int{1, 1, 1, 1}, "Relu", "Add"}
	var gradients [2][]float64
	for i := range gradients {
		model := parse(t, dev, b.model(i == 0), onnx.WithTraining())
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			x := s.Parameter(tenon.FromArray(s, noise(1, 8, b.rows, b.columns)))
			s.Backward(s.Sum(model.Forward(s, map[string]*tenon.Tensor{"x": x})["y"]))
			gradients[i] = devicetest.Values(s, s.Grad(x))
		})
	}
	if !slices.Equal(gradients[0], gradients[1]) {
		t.Error("the input's gradient differs from that of the separate layers")
	}
}
