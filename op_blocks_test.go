package tenon_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
	"github.com/tenon/tenon/internal/blockformat"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/optest"
)

// randomBlocks returns a matrix with a part of so many rows for each format, and its weights as a float32 tensor.
func randomBlocks(s *scope, rows, columns int, formats ...blockformat.Format) (*tenon.BlockMatrix, *tensor) {
	var parts []tenon.BlockRows
	random, weights := rand.New(rand.NewPCG(1, 2)), make([]float32, len(formats)*rows*columns)
	for i, f := range formats {
		data := optest.RandomBlocks(optest.Blocks(f, columns, rows), random)
		for row := range rows {
			f.Widen(weights[(i*rows+row)*columns:][:columns], data[row*f.RowBytes(columns):])
		}
		parts = append(parts, tenon.BlockRows{Format: tenon.BlockFormat(f.String()), Rows: rows, Data: bytes.NewReader(data)})
	}
	return tenon.NewBlockMatrix(s, columns, parts...), tenon.FromSlice(s, weights, -1, columns)
}

func allRows(s *scope, w *tenon.BlockMatrix) *tensor {
	rows := make([]int32, w.Rows())
	for i := range rows {
		rows[i] = int32(i)
	}
	return s.BlockGather(w, tenon.FromSlice(s, rows), tenon.Float32)
}

func TestBlockMatrixLoadsInPiecesAndIsHeldOnce(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		const rows, columns = 2100, 1024
		var w *tenon.BlockMatrix
		dt.Do(t, dev, func(s *scope) {
			var weights *tensor
			w, weights = randomBlocks(s, rows, columns, blockformat.Q4K, blockformat.Q80, blockformat.BF16)
			if !slices.Equal(tenon.ToSlice[float32](s, allRows(s, w)), tenon.ToSlice[float32](s, weights)) {
				t.Error("the gathered rows are not the weights")
			}
			x := dt.Random(s, 1, 2, columns)
			dt.Near(t, s, "the product", s.BlockLinear(x, w, nil), dt.Values(s, s.Linear(x, weights, nil)), 2e-2)
		})
		stored := rows * (tenon.BlockFormat("Q4_K").RowBytes(columns) + tenon.BlockFormat("Q8_0").RowBytes(columns) + 2*columns)
		if used := dev.Memory().InUse; w.Bytes() > stored*11/10 || used > w.Bytes()+256 {
			t.Errorf("%d bytes of weights take %d, and the device has %d in use", stored, w.Bytes(), used)
		}
		if w.Free(); dev.Memory().InUse != 0 {
			t.Errorf("%d bytes are in use after Free", dev.Memory().InUse)
		}
		dt.Fails(t, dev, tenon.ErrFreed, func(s *scope) { allRows(s, w) })
	})
}

// A layerForm runs a product with some options. The product is BlockLinear or its float twin.
type layerForm func(s *scope, product func(x, bias *tensor, options ...tenon.Option) *tensor, x, bias, residual *tensor) *tensor

var layerForms = map[string]layerForm{
	"every step": func(_ *scope, product func(x, bias *tensor, options ...tenon.Option) *tensor, x, bias, residual *tensor) *tensor {
		return product(x, bias, tenon.Alpha(0.25), tenon.Residual(residual), tenon.GELU)
	},
	"views": func(s *scope, product func(x, bias *tensor, options ...tenon.Option) *tensor, x, bias, residual *tensor) *tensor {
		return product(s.Transpose(x, 0, 1), s.Flip(bias, 0), tenon.Residual(s.Slice(s.Slice(residual, 0, 1, 2), 1, 2, 3)))
	},
	"a vector": func(s *scope, product func(x, bias *tensor, options ...tenon.Option) *tensor, x, bias, residual *tensor) *tensor {
		return product(s.Sum(x, 0, 1), bias, tenon.ReLU, tenon.Residual(s.Sum(residual, 0, 1)))
	},
	"adding to a tensor": func(s *scope, product func(x, bias *tensor, options ...tenon.Option) *tensor, x, bias, residual *tensor) *tensor {
		return product(x, bias, tenon.SiLU, tenon.AddTo(s.Clone(residual)))
	},
	"saving": func(s *scope, product func(x, bias *tensor, options ...tenon.Option) *tensor, x, bias, residual *tensor) *tensor {
		var mask *tensor
		y := product(x, bias, tenon.ReLU, tenon.Residual(residual), tenon.Save(&mask))
		return s.Add(y, product(s.Detach(x), nil, tenon.Derivative(tenon.ReLU, s.Detach(mask))))
	},
	"an expression": func(s *scope, product func(x, bias *tensor, options ...tenon.Option) *tensor, x, bias, residual *tensor) *tensor {
		return product(x, bias, fuse.MustParse("y*r + 1", "y", "r").Epilogue(residual))
	},
}

func TestBlockLinearMatchesLinearInValueAndGradient(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		w, weights := randomBlocks(s, 24, 256, blockformat.Q4K)
		blocks := func(x, bias *tensor, options ...tenon.Option) *tensor {
			return s.BlockLinear(x, w, bias, append(options, tenon.Exact())...)
		}
		floats := func(x, bias *tensor, options ...tenon.Option) *tensor { return s.Linear(x, weights, bias, options...) }
		for name, form := range layerForms {
			inputs := []*tensor{dt.Random(s, 1, 2, 3, 256), dt.Random(s, 2, 24), dt.Random(s, 3, 2, 3, 24)}
			compareTwins(t, s, name, inputs,
				func(in []*tensor) *tensor { return form(s, blocks, in[0], in[1], in[2]) },
				func(in []*tensor) *tensor { return form(s, floats, in[0], in[1], in[2]) })
		}
	})
}

// compareTwins checks that got gives want's values, off the tape and on it, and its gradients.
func compareTwins(t *testing.T, s *scope, name string, inputs []*tensor, got, want func([]*tensor) *tensor) {
	t.Helper()
	run := func(f func([]*tensor) *tensor) (results []*tensor) {
		var parameters []*tensor
		for _, x := range inputs {
			parameters = append(parameters, s.Parameter(x))
		}
		y := f(parameters)
		results = []*tensor{f(inputs), s.Detach(y)}
		s.BackwardFrom(y, dt.Random(s, 9, y.Shape()...))
		for _, p := range parameters {
			results = append(results, s.Grad(p))
		}
		return results
	}
	wanted := run(want)
	for i, result := range run(got) {
		if !slices.Equal(result.Shape(), wanted[i].Shape()) {
			t.Errorf("%s: result %d is %v, want %v", name, i, result, wanted[i])
		}
		dt.Near(t, s, name, result, dt.Values(s, wanted[i]), 1e-5)
	}
}

func TestNormedGatedLayerIsOnePlanWithGradients(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		w, weights := randomBlocks(s, 40, 256, blockformat.Q50, blockformat.Q6K)
		inputs := []*tensor{dt.Random(s, 1, 5, 256), dt.Random(s, 2, 256)}
		layer := func(in []*tensor) *tensor {
			return s.BlockLinear(in[0], w, nil, tenon.RMSNormed(in[1], 0.01), tenon.Gated(), tenon.SiLU, tenon.Exact())
		}
		compareTwins(t, s, "the layer", inputs, layer, func(in []*tensor) *tensor {
			halves := s.Split(s.Linear(s.RMSNorm(in[0], in[1], 0.01), weights, nil), 1, 40)
			return s.Mul(s.SiLU(halves[0]), halves[1])
		})
		if calls := s.Trace(func() { layer(inputs) }); len(calls) != 1 || len(s.Explain(calls[0], 1)) == 0 {
			t.Errorf("it made the calls %v", calls)
		}
	})
}

func TestBlockLinearsGradientWidensInPiecesInsideAGraph(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		const rows, columns = 4200, 2048 // Their float32 form is over 32 MB.
		w, weights := randomBlocks(s, rows, columns, blockformat.Q40)
		x, dy := s.Parameter(dt.Random(s, 1, 2, columns)), dt.Random(s, 2, 2, rows)
		step := s.Capture(func(s *scope, in ...*tensor) []*tensor {
			s.BackwardFrom(s.BlockLinear(x, w, nil), in[0])
			return nil
		}, dy)
		w.Free()
		s.Replay(step, dy)
		dt.Near(t, s, "the gradient", s.Grad(x), dt.Values(s, s.MatMul(dy, weights)), 1e-5)
	})
}

func TestBlockLinearTakesHalvesViewsAndEmptyInputs(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		w, weights := randomBlocks(s, 16, 64, blockformat.Q80)
		x := s.Parameter(s.Cast(dt.Random(s, 1, 3, 64), tenon.BFloat16))
		want := dt.Values(s, s.Linear(s.Cast(x, tenon.Float32), weights, nil))
		y := s.BlockLinear(x, w, nil, tenon.Exact())
		dt.Near(t, s, "a half result", y, want, 1e-2)
		s.Backward(s.Sum(y))
		dt.Near(t, s, "its gradient", s.Grad(x), dt.Values(s, s.Broadcast(s.Sum(weights, 0), 3, 64)), 1e-2)

		whole := s.Full(tenon.Float32, 7, 3, 17)
		s.BlockLinear(s.Detach(x), w, nil, tenon.Exact(), tenon.Into(s.Slice(whole, 1, 1, 17)))
		dt.Near(t, s, "a view", s.Slice(whole, 1, 1, 17), want, 1e-5)
		dt.Equal(t, s, s.Slice(whole, 1, 0, 1), 7, 7, 7)

		none := s.Parameter(s.Zeros(tenon.Float32, 0, 64))
		if y = s.BlockLinear(none, w, nil); !slices.Equal(y.Shape(), []int{0, 16}) {
			t.Errorf("no rows gave %v", y)
		}
		s.Backward(s.Sum(y))
		if y = s.BlockGather(w, s.Zeros(tenon.Int64, 2, 0), tenon.Float16); y.String() != "float16[2 0 64]" {
			t.Errorf("no indices gave %v", y)
		}
	})
}

func roundedBlocks(s *scope, format tenon.BlockFormat, rows int, weights []float32) *tenon.BlockMatrix {
	data := bytes.NewReader(tenon.NewArray(weights).Data)
	return tenon.NewBlockMatrix(s, len(weights)/rows, tenon.BlockRows{Format: format, From: "F32", Rows: rows, Data: data})
}

func TestWeightsAreRoundedAsTheyLoad(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		weights := tenon.ToSlice[float32](s, dt.Random(s, 1, 9, 70))
		// These are half a step, but for Q4_0, whose range lacks a step at one end.
		for format, bound := range map[tenon.BlockFormat]float64{"Q8_0": 0.51 / 127, "Q4_0": 1. / 8, "BF16": 1. / 512, "F16": 1. / 4096, "F32": 0} {
			for i, got := range dt.Values(s, allRows(s, roundedBlocks(s, format, 9, weights))) {
				if !(math.Abs(got-float64(weights[i])) <= bound) {
					t.Fatalf("%s made %v of %v", format, got, weights[i])
				}
			}
		}
		dt.Equal(t, s, allRows(s, roundedBlocks(s, "Q4_0", 2, []float32{16, -3.1, 0.9, 0, 0, 0})), 16, -4, 0, 0, 0, 0)
	})
}

func TestUniformBlocksSubtractTheirZeroPoints(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		load := func(format tenon.BlockFormat, header []float32, codes ...byte) *tensor {
			data := append(tenon.NewArray(header).Data, append(codes, make([]byte, 16)...)...)
			return allRows(s, tenon.NewBlockMatrix(s, 3, tenon.BlockRows{Format: format, Rows: 1, Data: bytes.NewReader(data)}))
		}
		dt.Equal(t, s, load(tenon.UniformBlocks(4, 16, false), []float32{2}, 0xf0, 0x09), -16, 14, 2)
		dt.Equal(t, s, load(tenon.UniformBlocks(4, 16, true), []float32{2, 0.5}, 0xf0, 0x09), -1, 29, 17)
		dt.Equal(t, s, load(tenon.UniformBlocks(8, 16, true), []float32{0.5, 255}, 0, 255, 55), -127.5, 0, -100)
	})
}

func TestBlockOperatorsCheckTheirInput(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		load := func(part tenon.BlockRows) func(*scope) { return func(s *scope) { tenon.NewBlockMatrix(s, 32, part) } }
		short := func() io.Reader { return bytes.NewReader(make([]byte, 40)) }
		dt.Fails(t, dev, tenon.ErrArgument, load(tenon.BlockRows{Format: "Q4_0", Rows: 3, Data: short()}), "row 2 of 3", "EOF")
		dt.Fails(t, dev, tenon.ErrType, load(tenon.BlockRows{Format: "IQ2_XS", Rows: 1, Data: short()}), `"IQ2_XS" is not supported`)
		dt.Fails(t, dev, tenon.ErrType, load(tenon.BlockRows{Format: "Q4_K", From: "F32", Rows: 1, Data: short()}), "not to Q4_K")
		dt.Fails(t, dev, tenon.ErrShape, load(tenon.BlockRows{Format: "Q4_0", Data: short()}), "at least one row")
		dt.Fails(t, dev, tenon.ErrOutOfMemory, load(tenon.BlockRows{Format: "Q4_0", Rows: math.MaxInt / 3, Data: short()}))
		broken := errors.New("broken")
		dt.Fails(t, dev, broken, load(tenon.BlockRows{Format: "F16", Rows: 1, Data: iotest.ErrReader(broken)}))
		for format, weight := range map[tenon.BlockFormat]float64{"Q8_0": math.NaN(), "Q4_0": 1e9, "F16": 1e5} {
			dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { roundedBlocks(s, format, 1, []float32{1, float32(weight), 2}) }, "cannot hold")
		}
		if used := dev.Memory().InUse; used != 0 {
			t.Errorf("the failed loads left %d bytes in use", used)
		}

		var w *tenon.BlockMatrix
		dt.Do(t, dev, func(s *scope) { w, _ = randomBlocks(s, 4, 32, blockformat.Q40) })
		x := func(s *scope) *tensor { return s.Zeros(tenon.Float32, 2, 32) }
		dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { s.BlockLinear(x(s), nil, nil) }, "NewBlockMatrix")
		dt.Fails(t, dev, tenon.ErrShape, func(s *scope) { s.BlockLinear(s.Zeros(tenon.Float32, 31), w, nil) }, "Q4_0[4 32]")
		dt.Fails(t, dev, tenon.ErrType, func(s *scope) { s.BlockLinear(s.Zeros(tenon.Float64, 32), w, nil) }, "float64")
		dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { s.BlockLinear(x(s), w, nil, tenon.Gated()) }, "two parts")
		dt.Fails(t, dev, tenon.ErrShape, func(s *scope) { s.BlockLinear(x(s), w, s.Zeros(tenon.Float32, 5)) }, "the bias")
		dt.Fails(t, dev, tenon.ErrIndex, func(s *scope) { s.BlockGather(w, tenon.FromSlice(s, []int32{4}), tenon.Float32) }, "index 4")
	})
}
