package gpu

import (
	"testing"

	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func init() { moreCases = append(moreCases, tensorConvCases()...) }

// tensorConvCases reach the tensor cores with whole vectors of channels, and with padded ones.
func tensorConvCases() (cases []optest.Case) {
	dilated := op.Window{In: [2]int{13, 21}, Size: [2]int{2, 3}, Stride: [2]int{1, 1}, Dilation: [2]int{3, 2}, Pad: [2]int{2, 0}, PadAfter: [2]int{1, 3}}
	if err := dilated.Fit(false); err != nil {
		panic(err)
	}
	for i, passes := range [][3]op.Conv{
		layerPasses(op.Float16, 2, 64, 64, 1, optest.Square(8, 1, 1, 0)),
		layerPasses(op.Float16, 2, 64, 64, 1, optest.Square(16, 3, 1, 1)),
		layerPasses(op.Float16, 3, 136, 72, 1, optest.Square(7, 3, 1, 1)),
		layerPasses(op.Float16, 2, 32, 24, 1, optest.Square(16, 5, 1, 2)),
		layerPasses(op.Float16, 2, 48, 80, 2, dilated),
		layerPasses(op.Float16, 2, 40, 56, 1, optest.Square(13, 4, 2, 1)),
		layerPasses(op.Float16, 2, 3, 64, 1, optest.Square(30, 7, 2, 3)),
		layerPasses(op.BFloat16, 2, 48, 40, 1, optest.Square(15, 3, 2, 1)),
		layerPasses(op.Float32, 2, 36, 70, 1, optest.Square(9, 3, 1, 1)),
		layerPasses(op.Float16, 3, 36, 22, 2, optest.Square(9, 1, 2, 0)),
		layerPasses(op.Float16, 1, 300, 20, 1, optest.Square(6, 3, 1, 1)),
		layerPasses(op.Float16, 1, 296, 24, 1, optest.Square(6, 3, 1, 1)),
		layerPasses(op.Float16, 2, 38, 42, 2, optest.Square(9, 3, 2, 1)),
	} {
		for _, d := range passes {
			d.TF32 = d.Type == op.Float32
			d.Accumulate, d.HasResidual = i%3 == 1, i%3 == 2 && d.Pass != op.ConvFilterGrad
			if d.ConstFilter = i%4 == 3 && d.Pass != op.ConvFilterGrad; i%2 == 0 {
				d = withChannelsLastFilter(d)
			}
			if d.Type == op.BFloat16 && d.Pass == op.ConvForward {
				d.Activation = op.SiLU
			}
			if d.Pass == op.ConvInputGrad && (i == 3 || i == 5) {
				d.Custom = optest.Expressions[oneIf(d.HasResidual)]
			}
			cases = append(cases, optest.Case{Desc: d, Scalars: optest.EpilogueScalars})
		}
	}
	return cases
}

func TestConvOnTensorCores(t *testing.T) {
	d := openGPU(t)
	for _, c := range tensorConvCases() {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			optest.Check(t, d, c)
		})
	}
}

// A convLayer is the three passes of a layer in a network.
type convLayer struct {
	name   string
	passes [3]op.Conv
}

// halfLayers have the sizes of the workloads, and of ResNet-50's layers.
func halfLayers() (layers []convLayer) {
	for _, l := range []struct {
		name                           string
		n, in, out, side, size, stride int
	}{
		{"a", 256, 256, 256, 16, 3, 1}, {"b", 32, 64, 64, 56, 3, 1}, {"c", 32, 128, 128, 32, 3, 1}, {"d", 1, 512, 512, 32, 3, 1},
		{"e", 64, 128, 128, 56, 5, 1}, {"f", 32, 32, 64, 224, 7, 1}, {"transposed", 32, 64, 128, 64, 4, 2},
		{"stem", 64, 3, 64, 224, 7, 2}, {"widen-56", 64, 64, 256, 56, 1, 1}, {"narrow-14", 64, 1024, 256, 14, 1, 1},
		{"halve-56", 64, 128, 128, 56, 3, 2}, {"middle-14", 64, 256, 256, 14, 3, 1}, {"middle-7", 64, 512, 512, 7, 3, 1},
		{"single-7", 1, 512, 512, 7, 3, 1}, {"single-14", 1, 1024, 256, 14, 1, 1},
	} {
		layer := convLayer{name: l.name}
		for pass := range layer.passes {
			window := optest.Square(l.side, l.size, l.stride, (l.size-1)/2)
			layer.passes[pass] = withChannelsLastFilter(optest.Convolution(op.ConvPass(pass), op.Float16, l.n, l.in, l.out, 1, window))
		}
		layers = append(layers, layer)
	}
	return layers
}

func BenchmarkHalfConv(b *testing.B) {
	for _, layer := range halfLayers() {
		for _, d := range layer.passes {
			benchmarkPlans(b, layer.name+"-"+passNames[d.Pass], d, "plain", "implicit-gemm", "shallow")
		}
	}
}
