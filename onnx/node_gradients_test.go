package onnx_test

import (
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/need"
	"github.com/tenon/tenon/onnx"
)

// A probe compares a model's gradients with finite differences of a random weighted sum of its float outputs.
type probe struct {
	t        *testing.T
	model    *onnx.Model
	random   *rand.Rand
	inputs   map[string]tenon.Array
	outputs  map[string]tenon.Array
	weights  map[string][]float64 // by output
	singular bool                 // an output is not finite, so a gradient may be NaN
}

func newProbe(t *testing.T, model *onnx.Model, inputs map[string]tenon.Array) (*probe, error) {
	outputs, err := model.Run(t.Context(), inputs)
	p := &probe{t, model, rand.New(rand.NewPCG(1, 2)), inputs, outputs, map[string][]float64{}, false}
	for _, name := range slices.Sorted(maps.Keys(outputs)) {
		if outputs[name].Type.IsFloat() {
			p.weights[name] = make([]float64, outputs[name].Len())
			for i, y := range tenon.Values[float64](outputs[name]) {
				if y-y == 0 { // An infinity or a NaN has no slope.
					p.weights[name][i] = p.random.NormFloat64()
				} else {
					p.singular = true
				}
			}
		}
	}
	return p, err
}

// gradients returns those of the named inputs.
func (p *probe) gradients(dev *tenon.Device, names []string) (map[string][]float64, error) {
	gradients := map[string][]float64{}
	return gradients, devicetest.Try(p.t, dev, func(s *tenon.Scope) {
		inputs, free := asInputs(s, p.inputs)
		defer free()
		given := maps.Clone(inputs)
		for name, x := range inputs {
			if !slices.Contains(names, name) {
				given[name] = s.Detach(x)
			}
		}
		sum := s.Zeros(tenon.Float64)
		for name, y := range p.model.Forward(s, given) {
			if y.Type().IsFloat() && y.Len() > 0 {
				sum = s.Add(sum, s.Sum(s.Mul(s.Reshape(s.Cast(y, tenon.Float64), -1), tenon.FromSlice(s, p.weights[name]))))
			}
		}
		if s.Tracks(sum) {
			s.Backward(sum)
		}
		for _, name := range names {
			if gradients[name] = make([]float64, inputs[name].Len()); s.Grad(inputs[name]) != nil {
				gradients[name] = devicetest.Values(s, s.Grad(inputs[name]))
			}
		}
	})
}

// slope returns how the sum changes as an input moves a step in a direction, and a bound on the rounding in that.
// It gives NaN if the move changes a shape or makes the run fail.
func (p *probe) slope(name string, direction map[int]float64, step float64) (slope, noise float64) {
	inputs, values := maps.Clone(p.inputs), tenon.Values[float64](p.inputs[name])
	for i, share := range direction {
		values[i] += share * step
	}
	if inputs[name] = tenon.NewArray(values); p.inputs[name].Type == tenon.Float32 {
		inputs[name] = tenon.NewArray(tenon.Values[float32](inputs[name]))
	}
	inputs[name] = tenon.Array{Type: inputs[name].Type, Shape: p.inputs[name].Shape, Data: inputs[name].Data}
	moved, err := p.model.Run(p.t.Context(), inputs)
	for output, weights := range p.weights {
		if err != nil || !slices.Equal(moved[output].Shape, p.outputs[output].Shape) {
			return math.NaN(), 0
		}
		before, rounding := tenon.Values[float64](p.outputs[output]), 0x1p-23
		if moved[output].Type.Size() == 2 {
			rounding = 0x1p-8
		}
		for i, after := range tenon.Values[float64](moved[output]) {
			if after != before[i] && weights[i] != 0 {
				slope, noise = slope+weights[i]*(after-before[i])/step, math.Hypot(noise, 2*rounding*weights[i]*after/step)
			}
		}
	}
	return slope, noise
}

// check moves a few elements of an input at a time. It returns how many of those moves were smooth enough to judge by.
func (p *probe) check(name string, gradient []float64) (judged int) {
	for range min(len(gradient), 3) {
		direction, got := map[int]float64{}, 0.0
		for range min(len(gradient), 8) {
			direction[p.random.IntN(len(gradient))] = float64(1 + p.random.IntN(3)) // Steps of whole powers of two add exactly, even to large numbers.
		}
		for i, share := range direction {
			got += share * gradient[i]
		}
		if p.singular && math.IsNaN(got) {
			continue
		}
		var contrary []float64
		for _, step := range []float64{0x1p-7, 0x1p-10} {
			ahead, noise := p.slope(name, direction, step)
			behind, _ := p.slope(name, direction, -step)
			want := (ahead + behind) / 2
			allowed := 2e-3*math.Abs(want) + 2*noise + 1e-4
			if math.Abs(got-want) <= allowed {
				judged++
				break
			} else if bend := math.Abs(ahead - behind); bend <= math.Abs(want)/10+allowed && !(math.Abs(got-want) <= bend+allowed) {
				contrary = append(contrary, want) // There is no kink or jump here to excuse it.
			}
		}
		if len(contrary) == 2 && math.Abs(contrary[0]-contrary[1]) < math.Abs(contrary[0])/2+1e-3 { // At a jump, they would differ eightfold.
			p.t.Errorf("along %v of %s the gradient is %v, but finite differences give %v", direction, name, got, contrary)
		}
	}
	return judged
}

// checkInputs tracks some float inputs, and checks those of float32 or float64. It returns the error of the backward pass.
func (p *probe) checkInputs(dev *tenon.Device, names ...string) (judged int, err error) {
	gradients, err := p.gradients(dev, names)
	for _, name := range slices.Sorted(maps.Keys(gradients)) {
		if p.inputs[name].Type.Size() >= 4 {
			judged += p.check(name, gradients[name])
		}
	}
	return judged, err
}

// withoutDerivative has the operators that may name themselves in an error in place of a gradient, some only for one input of the tests.
var withoutDerivative = strings.Fields("Range MelWeightMatrix QuantizeLinear DynamicQuantizeLinear OneHot.depth Dropout.r Resize.scales Resize.roi Upsample.scales")

func TestEachNodeHasTheRightGradientOrIsNamed(t *testing.T) {
	root := need.Path(t, need.ONNX, "TENON_ONNX_NODES", "")
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, entry := range must(os.ReadDir(root))(t) {
			if strings.Contains(entry.Name(), "attention") && strings.Contains(entry.Name(), "expanded") {
				continue // These take long, and only repeat other operators.
			}
			if entry.Name() == "test_logsoftmax_tied_maxima_expanded_ver29" {
				continue // It counts the maxima with Equal, which has no gradient, so at a tie its nodes have another derivative than its result.
			}
			t.Run(strings.TrimPrefix(entry.Name(), "test_"), func(t *testing.T) {
				t.Parallel()
				checkNodeGradient(t, dev, filepath.Join(root, entry.Name()))
			})
		}
	})
}

func checkNodeGradient(t *testing.T, dev *tenon.Device, folder string) {
	model, err := onnx.Load(dev, filepath.Join(folder, "model.onnx"), onnx.WithReplayLimit(0))
	if errors.Is(err, onnx.ErrUnsupported) {
		t.Skip(err)
	}
	must(model, err)(t)
	defer func() { _ = model.Close() }()
	inputs, info := map[string]tenon.Array{}, model.Info()
	for i, port := range info.Inputs {
		inputs[port.Name] = readTensor(t, folder, "input", i)
	}
	p, err := newProbe(t, model, inputs)
	if errors.Is(err, onnx.ErrUnsupported) || isRandom(folder) {
		t.Skip("it is refused, or random")
	}
	must(p, err)(t)
	for _, port := range info.Inputs { // An operator may have a derivative for only some of its inputs.
		if !port.Type.IsFloat() || port.Name == "rois" { // As in torchvision, RoiAlign's regions count as constants.
			continue
		}
		judged, err := p.checkInputs(dev, port.Name)
		isNamed := func(input string) bool {
			op, name, _ := strings.Cut(input, ".")
			return strings.Contains(err.Error(), op+` "`) && (name == "" || name == port.Name)
		}
		if err == nil {
			t.Logf("%s: %d moves agree", port.Name, judged)
		} else if !errors.Is(err, tenon.ErrGradient) || !slices.ContainsFunc(withoutDerivative, isNamed) {
			t.Errorf("%s: %v", port.Name, err)
		}
	}
}
