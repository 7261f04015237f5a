package optest

import (
	"fmt"
	"slices"

	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// Square returns a window with the same size, stride and padding on both axes.
func Square(in, size, stride, pad int) op.Window {
	both := func(v int) [2]int { return [2]int{v, v} }
	return fit(op.Window{In: both(in), Size: both(size), Stride: both(stride), Dilation: both(1), Pad: both(pad), PadAfter: both(pad)}, false)
}

// line returns a one-dimensional window.
func line(in, size, stride, pad int, ceil bool) op.Window {
	return fit(op.Window{
		In: [2]int{1, in}, Size: [2]int{1, size}, Stride: [2]int{1, stride}, Dilation: [2]int{1, 1},
		Pad: [2]int{0, pad}, PadAfter: [2]int{0, pad},
	}, ceil)
}

func fit(w op.Window, ceil bool) op.Window {
	if err := w.Fit(ceil); err != nil {
		panic(err)
	}
	return w
}

// Convolution describes a pass of a convolution with a row-major filter.
func Convolution(pass op.ConvPass, t op.DType, n, in, out, groups int, w op.Window) op.Conv {
	d := op.Conv{Pass: pass, Type: t, N: n, InChannels: in, OutChannels: out, Groups: groups, Window: w}
	filter := op.Dense(t, out, in/groups, w.Size[0], w.Size[1])
	d.FilterStrides = [4]int(filter.Strides[:])
	return d
}

func init() {
	suites[op.FamilyConv] = suite{chosen: convCases, draw: drawConv, draws: 240, outliers: 80}
}

func convCases() []Case {
	const x, w, y = op.ConvX, op.ConvW, op.ConvY
	var cases []Case
	for _, t := range Floats {
		known := func(d op.Conv, inputs values, want ...float64) {
			cases = append(cases, Case{Name: fmt.Sprint("known ", d), Desc: d, Inputs: inputs, Want: values{d.Result(): want}})
		}
		single := func(pass op.ConvPass, window op.Window) op.Conv { return Convolution(pass, t, 1, 1, 1, 1, window) }
		for _, c := range []int{23, 24, 25} {
			known(Convolution(op.ConvFilterGrad, t, 1, c, c, c, Square(6, 3, 2, 1)), values{x: {1}, y: {1}}, 4, 6, 6, 6, 9, 9, 6, 9, 9)
		}
		known(single(op.ConvFilterGrad, line(4, 3, 2, 0, false)), values{x: {1, 2, 3, 4}, y: {1}}, 1, 2, 3)
		known(single(op.ConvInputGrad, line(4, 3, 2, 0, false)), values{w: {1}, y: {1}}, 1, 1, 1, 0)
		everySecond := single(op.ConvForward, line(2, 2, 1, 0, false))
		everySecond.FilterStrides[3] = 2
		known(everySecond, values{x: {1}, w: {1, 2}}, 3)
		known(single(op.ConvInputGrad, line(6, 3, 2, 0, false)), values{y: {1}, w: {1, 10, 100}}, 1, 10, 101, 10, 100, 0)
		known(single(op.ConvInputGrad, line(2, 3, 1, 1, false)), values{y: {1, 2}, w: {1, 10, 100}}, 12, 120)
	}
	// Layers as networks have them, large enough for threads and split sums.
	for _, s := range []struct {
		n, in, out, groups int
		window             op.Window
	}{
		{9, 1, 32, 1, Square(28, 3, 1, 1)}, {3, 32, 64, 1, Square(14, 3, 1, 1)}, {1, 130, 70, 1, Square(9, 3, 1, 1)},
		{1, 3, 64, 1, Square(38, 7, 2, 3)}, {2, 96, 80, 1, Square(13, 1, 1, 0)}, {2, 64, 48, 1, Square(13, 1, 2, 0)},
		{2, 72, 72, 72, Square(30, 3, 1, 1)}, {1, 40, 40, 40, Square(23, 5, 2, 2)}, {2, 32, 48, 1, Square(16, 4, 2, 1)},
		{2, 76, 76, 19, Square(11, 3, 1, 1)},
	} {
		for pass := op.ConvForward; pass <= op.ConvFilterGrad; pass++ {
			d := Convolution(pass, op.Float32, s.n, s.in, s.out, s.groups, s.window)
			d.BiasGrad = pass == op.ConvFilterGrad
			if pass == op.ConvForward {
				d.HasBias, d.Activation = true, op.ReLU
			}
			cases = append(cases, Case{Desc: d})
		}
	}
	return slices.Concat(cases, convRangeCases(), convOutlierCases(), inferenceCases())
}

// inferenceCases are small layers of a half type with constant filters, as mobile networks and a batch of one image have them.
func inferenceCases() (cases []Case) {
	uneven := fit(op.Window{In: [2]int{13, 21}, Size: [2]int{2, 3}, Stride: [2]int{2, 1}, Dilation: [2]int{3, 2}, Pad: [2]int{2, 0}, PadAfter: [2]int{1, 3}}, false)
	for i, d := range []op.Conv{
		Convolution(op.ConvForward, op.Float16, 2, 3, 16, 1, Square(21, 3, 2, 1)),
		Convolution(op.ConvForward, op.Float16, 2, 3, 16, 1, Square(22, 3, 2, 1)),
		Convolution(op.ConvForward, op.Float16, 1, 5, 24, 1, Square(12, 3, 2, 0)),
		Convolution(op.ConvForward, op.Float16, 1, 3, 64, 1, Square(30, 7, 2, 3)),
		Convolution(op.ConvForward, op.Float16, 2, 24, 72, 1, Square(13, 1, 1, 0)),
		Convolution(op.ConvForward, op.Float16, 1, 184, 40, 1, Square(7, 1, 1, 0)),
		Convolution(op.ConvForward, op.Float16, 3, 960, 24, 1, Square(1, 1, 1, 0)),
		Convolution(op.ConvForward, op.Float16, 1, 256, 136, 1, Square(7, 3, 1, 1)),
		Convolution(op.ConvForward, op.Float16, 1, 64, 96, 1, Square(13, 1, 2, 0)),
		Convolution(op.ConvForward, op.Float16, 2, 48, 80, 2, uneven),
		Convolution(op.ConvForward, op.BFloat16, 2, 64, 48, 2, Square(9, 3, 1, 1)),
		Convolution(op.ConvForward, op.Float16, 1, 10, 16, 2, uneven),
		Convolution(op.ConvForward, op.Float16, 2, 3, 40, 1, Square(48, 16, 16, 0)),
		Convolution(op.ConvForward, op.Float16, 2, 72, 72, 72, Square(13, 3, 1, 1)),
		Convolution(op.ConvForward, op.Float16, 1, 40, 40, 40, Square(15, 5, 2, 2)),
	} {
		d.ConstFilter, d.HasBias, d.HasResidual = true, i%4 != 2, i%2 == 1
		if d.Activation = []op.Activation{op.ReLU, op.Identity, op.ReLU, op.SiLU, op.Identity}[i%5]; i%5 == 4 {
			d.Custom = Expressions[i%2]
		}
		c, last := Case{Desc: d, Scalars: EpilogueScalars}, d.Operands()[op.ConvX].Len()-1
		cases = append(cases, c, c.With("the ends", Outlier{op.ConvX, []int{0, last}, []float64{nan, -inf}[i%2]}))
		if d.InChannels < 8 { // A load of two terms may bring a channel of the pixel beside the window.
			cases = append(cases, c.With("a few pixels", Outlier{op.ConvX, []int{2, 7, last - 7, last - 2*d.In[1] - 3}, nan}))
		}
	}
	return cases
}

// quarter is an expression that brings a sum back into float16's range.
var quarter = expr.Compile(1, x.Mul(expr.Scalar(1)).Times(0.5))

// convRangeCases have float16 sums of 2¹⁶, just past its range, that the epilogue brings back.
func convRangeCases() (cases []Case) {
	const channels = 64
	for _, shape := range [][2]int{{1, 1}, {3, 1}, {3, channels}} {
		size, groups := shape[0], shape[1]
		for pass := op.ConvForward; pass <= op.ConvInputGrad; pass++ {
			d := Convolution(pass, op.Float16, 2, channels, channels, groups, Square(8, size, 1, size/2))
			filter := make([]float64, size*size)
			filter[len(filter)/2] = float64(4 * groups) // the centre tap alone
			inputs := values{op.ConvX + op.ConvY - d.Result(): {256}, op.ConvW: filter, op.ConvBias: {-49152}, op.ConvResidual: {-49152}, d.Result(): {-49152}}
			for _, d.Epilogue = range []op.Epilogue{{HasBias: true}, {HasResidual: true}, {Accumulate: true}, {Custom: quarter}} {
				cases = append(cases, Case{Name: fmt.Sprint("back in range ", d), Desc: d, Scalars: EpilogueScalars, Inputs: inputs, Want: values{d.Result(): {16384}}})
			}
		}
	}
	return cases
}

func drawWindow(t *rapid.T, forPool, ceil bool) op.Window {
	if oneIn(t, 4) {
		return Square(between(t, 3, 12), 3, 1, between(t, 0, 1))
	}
	var w op.Window
	for axis := range 2 {
		w.Size[axis], w.Stride[axis], w.Dilation[axis] = between(t, 1, 4), oneOf(t, 1, 1, 2, 3), oneOf(t, 1, 1, 1, 2, 3)
		most := 3
		if forPool {
			most = w.Reach(axis) / 2
		}
		w.Pad[axis], w.PadAfter[axis] = between(t, 0, most), between(t, 0, most)
		w.In[axis] = max(between(t, 1, 12), w.Reach(axis)-w.Pad[axis]-w.PadAfter[axis])
	}
	return fit(w, ceil)
}

func drawConv(t *rapid.T) Case {
	groups, in, out := oneOf(t, 1, 1, 1, 2, 3), size(t, 36), size(t, 70)
	if oneIn(t, 5) {
		groups, in, out = size(t, 70), 1, oneOf(t, 1, 1, 2)
	}
	window := drawWindow(t, false, false)
	if oneIn(t, 8) {
		window = Square(between(t, 1, 9), 1, 1, 0)
	}
	d := Convolution(op.ConvPass(between(t, 0, 2)), floatType(t), between(t, 1, 2), in*groups, out*groups, groups, window)
	filter := d.WLayout()
	filter = strided(t, d.Type, d.Pass != op.ConvFilterGrad, filter.Dims()...)
	d.FilterStrides, d.Accumulate = [4]int(filter.Strides[:]), oneIn(t, 3)
	if d.Pass == op.ConvFilterGrad {
		d.BiasGrad = oneIn(t, 2)
		d.BiasGradAccumulate = d.BiasGrad && oneIn(t, 2)
	} else {
		d.HasBias, d.HasResidual, d.ConstFilter = oneIn(t, 2), oneIn(t, 4), oneIn(t, 3)
		d.Activation = oneOf(t, op.Identity, op.Identity, op.Identity, op.ReLU, op.ReLU, op.GELU, op.GELUTanh, op.SiLU)
		if !d.Accumulate {
			drawExpression(t, &d.Epilogue)
		}
	}
	d.Misaligned = misaligned(t, op.ConvOperands)
	return Case{Desc: d, Scalars: EpilogueScalars}
}

func init() {
	suites[op.FamilyPool] = suite{chosen: poolCases, draw: drawPool, draws: 120, outliers: 40}
}

func poolCases() []Case {
	maximum := func(n, channels int, w op.Window) op.Pool {
		return op.Pool{Type: op.Float32, N: n, Channels: channels, Window: w, Argmax: true}
	}
	afterReLU, backward := maximum(16, 32, Square(28, 2, 2, 0)), maximum(16, 32, Square(29, 2, 2, 0))
	afterReLU.AfterReLU, backward.Backward = true, true
	return []Case{
		{Name: "ceil mode", Desc: maximum(1, 1, line(3, 2, 2, 1, true)), Inputs: values{op.PoolX: {1, 2, 3}}, Want: values{op.PoolY: {1, 3}}},
		{Name: "ties and NaN", Desc: maximum(1, 35, Square(6, 2, 2, 0)), Inputs: values{op.PoolX: {1, 1, nan, 1, -inf, -inf, 0, -inf, -inf, -inf, -inf}}},
		{Name: "all -Inf", Desc: maximum(1, 35, Square(4, 3, 2, 1)), Inputs: values{op.PoolX: {-inf}}},
		{Desc: op.Pool{Type: op.Float16, N: 2, Channels: 24, Window: Square(15, 3, 2, 1)}, Inputs: values{op.PoolX: {1, -2, 3, -inf, 0.5, -1, 7}}},
		Case{Desc: op.Pool{Type: op.BFloat16, N: 2, Channels: 16, Window: Square(9, 5, 1, 2)}}.With("one element", Outlier{op.PoolX, []int{40}, nan}),
		{Desc: afterReLU}, {Desc: backward}, {Desc: maximum(2, 5, Square(17, 17, 1, 0))},
		{Desc: op.Pool{Type: op.Float32, N: 2, Channels: 300, Window: Square(7, 7, 1, 0), Average: true}},
	}
}

func drawPool(t *rapid.T) Case {
	d := op.Pool{Type: floatType(t), N: between(t, 1, 3), Channels: size(t, 70), Window: drawWindow(t, true, oneIn(t, 3))}
	d.Average, d.Backward, d.Misaligned = oneIn(t, 2), oneIn(t, 2), misaligned(t, 3)
	d.CountPad = d.Average && oneIn(t, 2)
	d.Argmax = !d.Average && (d.Backward || oneIn(t, 2))
	d.AfterReLU = d.Argmax && !d.Backward && oneIn(t, 2)
	return Case{Desc: d}
}
