package production

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/internal/optest"
	"github.com/tenon/tenon/onnx"
)

const channels, features, classes = 4, 16, 10

// The classifier's weights.
var (
	filter     = noise(1, features, channels, 3, 3)
	projection = noise(2, features, classes)
)

func noise(seed uint64, shape ...int) tenon.Array {
	random, values := rand.New(rand.NewPCG(seed, 1)), make([]float32, tenon.Array{Shape: shape}.Len())
	for i := range values {
		values[i] = random.Float32() - 0.5
	}
	return tenon.NewArray(values, shape...)
}

// loadClassifier gives a model for images of any size, with a shape that the host computes.
func loadClassifier(t testing.TB, dev *tenon.Device, options ...onnx.Option) *onnx.Model {
	t.Helper()
	var g onnxbuild.Graph
	x := g.Input("x", tenon.Float32, -1, channels, -1, -1)
	h := g.Op("Relu", nil, g.Op("Conv", nil, x, g.Constant(filter)))
	batch := g.Op("Slice", nil, g.Op("Shape", nil, x), g.Ints(0), g.Ints(1))
	h = g.Op("Reshape", nil, g.Op("GlobalMaxPool", nil, h), g.Op("Concat", onnxbuild.Attributes{"axis": 0}, batch, g.Ints(features)))
	g.Output("y", g.Op("Softmax", nil, g.Op("MatMul", nil, h, g.Constant(projection))), tenon.Float32, -1, classes)
	model, err := onnx.Parse(dev, g.Model(17), options...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { closeOrFail(t, model) })
	return model
}

func closeOrFail(t testing.TB, c interface{ Close() error }) {
	t.Helper()
	if err := c.Close(); err != nil {
		t.Error(err)
	}
}

// A request is a batch of images, with the classifier's answer from plain loops.
type request struct {
	images tenon.Array
	want   []float64
}

func newRequest(seed uint64, batch, side int) request {
	r := request{images: noise(seed, batch, channels, side, side)}
	for image := range slices.Chunk(tenon.Values[float64](r.images), channels*side*side) {
		r.want = append(r.want, classify(image, side)...)
	}
	return r
}

func classify(image []float64, side int) []float64 {
	taps, weights, scores := tenon.Values[float64](filter), tenon.Values[float64](projection), make([]float64, classes)
	for feature := range features {
		most := 0.0
		for at := range (side - 2) * (side - 2) {
			row, column, sum := at/(side-2), at%(side-2), 0.0
			for i, tap := range taps[feature*channels*9:][:channels*9] {
				sum += tap * image[(i/9*side+row+i/3%3)*side+column+i%3]
			}
			most = max(most, sum)
		}
		for class := range scores {
			scores[class] += most * weights[feature*classes+class]
		}
	}
	total := 0.0
	for class, score := range scores {
		scores[class] = math.Exp(score)
		total += scores[class]
	}
	for class := range scores {
		scores[class] /= total
	}
	return scores
}

// send returns the model's error, or one for a wrong answer.
func (r request) send(ctx context.Context, model *onnx.Model) error {
	outputs, err := model.Run(ctx, map[string]tenon.Array{"x": r.images})
	if err != nil {
		return err
	}
	const winogradTolerance = 1e-4
	if err := optest.Close(tenon.Values[float64](outputs["y"]), r.want, winogradTolerance, 0); err != nil {
		return fmt.Errorf("the answer for %v is wrong: %w", r.images, err)
	}
	return nil
}
