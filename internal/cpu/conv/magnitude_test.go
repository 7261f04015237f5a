package conv

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// eachWinograd runs a test on the machines that have Winograd's kernels.
func eachWinograd(t *testing.T, d op.Conv, test func(*testing.T, *winograd)) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		if w := newWinograd(newProblem(&machine{m, serverBlocking}, d, false), 4); w != nil {
			test(t, w)
		}
	})
}

func TestMeasureFindsEachPixelsLargestChannel(t *testing.T) {
	eachWinograd(t, optest.Convolution(op.ConvForward, op.Float32, 1, 64, 64, 1, optest.Square(8, 3, 1, 1)), func(t *testing.T, w *winograd) {
		const pitch = 70
		random := rand.New(rand.NewPCG(1, 2))
		for channels := 1; channels <= 50; channels++ {
			pixels := 1 + channels%11
			values, want := slices.Repeat([]float32{float32(math.NaN())}, pixels*pitch), make([]magnitude, pixels)
			for i := range pixels * channels {
				v := float32(random.NormFloat64())
				values[i/channels*pitch+i%channels] = v
				want[i/channels] = max(want[i/channels], magnitude(math.Float32bits(max(v, -v))))
			}
			got, most := make([]magnitude, pixels, pixels+gaugePixels), peak{}
			g := w.newGauge(&most, channels)
			g.rows, g.pixels, g.src, g.srcStep, g.magnitudes = 1, pixels, unsafe.Pointer(&values[0]), 4*pitch, unsafe.Pointer(&got[0])
			if w.measure(g); !slices.Equal(got, want) || most.value() != slices.Max(want) {
				t.Errorf("%d channels: got %x with a peak of %x, want %x", channels, got, most.value(), want)
			}
		}
	})
}

// A network's tensors are often sparse, and its images may differ in scale, but they have no outliers.
func TestOrdinaryCellsAreTransformed(t *testing.T) {
	const images, side, channels = 4, 24, 32
	random := rand.New(rand.NewPCG(1, 2))
	oneIn := func(n int) float64 { return float64(min(random.IntN(n), 1) ^ 1) }
	var shown float64
	for name, value := range map[string]func(pixel, channel int) float64{
		"after a ReLU":  func(int, int) float64 { return max(random.NormFloat64()-0.5, 0) },
		"sparse values": func(int, int) float64 { return random.NormFloat64() * oneIn(10) },
		"sparse pixels": func(_, channel int) float64 {
			if channel == 0 {
				shown = oneIn(3)
			}
			return random.NormFloat64() * shown
		},
		"images of many scales": func(pixel, _ int) float64 { return random.NormFloat64() * math.Pow(1e-4, float64(pixel/side/side)) },
	} {
		values := make([]float32, images*side*side*channels)
		for i := range values {
			values[i] = float32(value(i/channels, i%channels))
		}
		for _, pass := range []op.ConvPass{op.ConvForward, op.ConvFilterGrad} {
			eachWinograd(t, optest.Convolution(pass, op.Float32, images, channels, channels, 1, optest.Square(side, 3, 1, 1)), func(t *testing.T, w *winograd) {
				if share := directShare(w, values); share > 0.1 {
					t.Errorf("%s: %.0f%% of the outputs of %v are computed directly", name, 100*share, w.Conv)
				}
			})
		}
	}
}

// directShare returns the share of the outputs that are computed directly, when X and Y hold the same values.
func directShare(w *winograd, values []float32) float64 {
	newCall := func() *backend.Call {
		images := backend.HostPtr(bytesAt(unsafe.Pointer(&values[0]), 0, 4*len(values)))
		return &backend.Call{Args: []backend.Ptr{op.ConvX: images, op.ConvY: images}, Workspace: backend.HostPtr(make([]byte, w.workspaceBytes))}
	}
	direct := 0
	if w.Pass == op.ConvFilterGrad {
		g := newWinogradGrad(w)
		call := newCall()
		j := g.jobs.job(call, 0)
		for index := range g.jobs.tiles() {
			t := g.jobs.at(index)
			g.x.surveyor.load(call, 0, &t, 0, j.channels)
			y := g.y.surveyor.load(call, 0, &t, 0, j.panel.channels)
			direct += len(g.sortCells(call, 0, &j, &t, y).xPixels)
		}
	} else {
		wp := newWinogradPass(w)
		call := newCall()
		for index := range wp.tiles() {
			t := wp.at(index)
			wp.inputs.surveyor.load(call, 0, &t, 0, w.depth)
			for _, v := range wp.judge(call, 0, &t) {
				if v.direct {
					direct += w.side * w.side
				}
			}
		}
	}
	return float64(direct) / float64(w.N*w.Out[0]*w.Out[1])
}
