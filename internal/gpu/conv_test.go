package gpu

import (
	"fmt"
	"testing"

	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

var passNames = [...]string{"forward", "input-grad", "filter-grad"}

// layerPasses gives the three passes of a layer with a bias and a ReLU.
func layerPasses(t op.DType, n, in, out, groups int, w op.Window) (passes [3]op.Conv) {
	for pass := range passes {
		passes[pass] = optest.Convolution(op.ConvPass(pass), t, n, in, out, groups, w)
	}
	passes[op.ConvForward].HasBias, passes[op.ConvForward].Activation = true, op.ReLU
	passes[op.ConvFilterGrad].BiasGrad = true
	return passes
}

func withChannelsLastFilter(d op.Conv) op.Conv {
	filter := op.ChannelsLast(d.Type, d.OutChannels, d.InChannels/d.Groups, d.Size[0], d.Size[1])
	d.FilterStrides = [4]int(filter.Strides[:])
	return d
}

// ownConvCases are large enough for the larger tiles, and for blocks that loop.
func ownConvCases() (cases []optest.Case) {
	for _, passes := range [][3]op.Conv{
		layerPasses(op.Float32, 1, 60, 60, 1, optest.Square(129, 1, 1, 0)),
		layerPasses(op.Float32, 1, 52, 56, 1, optest.Square(91, 1, 1, 0)),
		layerPasses(op.Float32, 2, 12, 248, 1, optest.Square(11, 3, 1, 1)),
		layerPasses(op.Float32, 2, 56, 120, 2, optest.Square(11, 3, 2, 1)),
		layerPasses(op.Float32, 70, 1, 8, 1, optest.Square(28, 3, 1, 1)),
		layerPasses(op.Float32, 2, 3, 36, 1, optest.Square(15, 3, 2, 1)),
		layerPasses(op.Float32, 1, 2, 3, 1, optest.Square(70, 2, 33, 0)),
		layerPasses(op.Float32, 2, 21, 19, 1, optest.Square(10, 7, 1, 3)),
		layerPasses(op.Float16, 2, 9, 9, 9, optest.Square(14, 3, 2, 1)),
	} {
		for _, d := range passes {
			cases = append(cases, optest.Case{Desc: withChannelsLastFilter(d)})
		}
	}
	return cases
}

func TestConv(t *testing.T) {
	var idle []string
	if _, err := driver.LoadCuDNN(); err != nil {
		idle = []string{"cudnn", "cudnn-any", "cudnn-2", "cudnn-3"}
	}
	if openGPU(t).Arch != 90 {
		idle = append(idle, "wgmma", "wgmma-2", "resident")
	}
	if _, err := driver.LoadLt(); err != nil {
		idle = append(idle, "pointwise", "winograd-4x4")
	}
	checkFamily(t, op.FamilyConv, ownConvCases(), idle...)
}

func BenchmarkConv(b *testing.B) {
	for _, layer := range []struct {
		name   string
		passes [3]op.Conv
	}{
		{"digits-1", layerPasses(op.Float32, 128, 1, 32, 1, optest.Square(28, 3, 1, 1))},
		{"digits-2", layerPasses(op.Float32, 128, 32, 64, 1, optest.Square(14, 3, 1, 1))},
		{"128-at-32", layerPasses(op.Float32, 32, 128, 128, 1, optest.Square(32, 3, 1, 1))},
		{"stem", layerPasses(op.Float32, 32, 3, 64, 1, optest.Square(224, 7, 2, 3))},
		{"stride-2", layerPasses(op.Float32, 32, 64, 128, 1, optest.Square(64, 4, 2, 1))},
		{"depthwise", layerPasses(op.Float32, 32, 144, 144, 144, optest.Square(56, 3, 1, 1))},
	} {
		for _, d := range layer.passes {
			name, skip := fmt.Sprint(layer.name, "-", passNames[d.Pass]), []string{"plain"}
			if d.Groups > 1 {
				skip = append(skip, "implicit-gemm")
			}
			benchmarkPlans(b, name, withChannelsLastFilter(d), skip...)
			if layer.name == "digits-2" {
				benchmarkPlans(b, name+"-row-major-filter", d, skip...)
			}
		}
	}
}
