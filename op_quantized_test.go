package tenon_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

var narrowCodes = []tenon.Code{tenon.CodeUint4, tenon.CodeUint8, tenon.CodeInt8}

func quantization(c tenon.Code, scale float32, zero int) tenon.Quantization {
	return tenon.Quantization{Code: c, Scales: []float32{scale}, Zeros: []int{zero}}
}

var int32Sums = tenon.Quantization{Code: tenon.CodeInt32}

// hostCodes is a quantised tensor in Go, with its integers in NCHW order.
type hostCodes struct {
	tenon.Quantization
	shape  [4]int
	values []int
}

func (h *hostCodes) index(n, c, y, x int) int {
	return ((n%h.shape[0]*h.shape[1]+c%h.shape[1])*h.shape[2]+y%h.shape[2])*h.shape[3] + x%h.shape[3]
}

// at broadcasts.
func (h *hostCodes) at(n, c, y, x int) int { return h.values[h.index(n, c, y, x)] }

func (h *hostCodes) step(n, c int) (scale float32, zero int) {
	i := [...]int{n, c}[h.Axis]
	if len(h.Zeros) > 0 {
		zero = h.Zeros[i%len(h.Zeros)]
	}
	return h.Scales[i%len(h.Scales)], zero
}

func eachPosition(shape [4]int, visit func(n, c, y, x int)) {
	for i := range shape[0] * shape[1] * shape[2] * shape[3] {
		visit(i/shape[3]/shape[2]/shape[1], i/shape[3]/shape[2]%shape[1], i/shape[3]%shape[2], i%shape[3])
	}
}

func (h *hostCodes) reals() (values []float64) {
	eachPosition(h.shape, func(n, c, y, x int) {
		scale, zero := h.step(n, c)
		values = append(values, float64(scale)*float64(h.at(n, c, y, x)-zero))
	})
	return values
}

func (h *hostCodes) upload(s *scope) tenon.Quantized {
	return s.Quantize(tenon.FromSlice(s, h.reals(), h.shape[:]...), h.Quantization)
}

// blocks returns the elements of Data, by the documented layout.
func (h *hostCodes) blocks() (data []float64) {
	eachPosition([4]int{h.shape[0], (h.shape[1] + 7) / 8, h.shape[2], h.shape[3]}, func(n, block, y, x int) {
		for c := 8 * block; c < 8*block+8; c++ {
			_, v := h.step(n, c)
			if c < h.shape[1] {
				v = h.at(n, c, y, x)
			}
			if h.Code == tenon.CodeUint4 && c%2 == 1 {
				data[len(data)-1] += float64(16 * v)
			} else {
				data = append(data, float64(v))
			}
		}
	})
	return data
}

func (h *hostCodes) check(t *testing.T, s *scope, got tenon.Quantized) {
	t.Helper()
	if !slices.Equal(got.Shape(), h.shape[:]) || got.Code != h.Code || !slices.Equal(got.Scales, h.Scales) {
		t.Fatalf("got %v of %v, want %v of %v", got.Shape(), got.Quantization, h.shape, h.Quantization)
	}
	dt.Equal(t, s, got.Data, h.blocks()...)
}

// drawCodes gives each position along axis a scale and a zero point, unless axis is negative.
func drawCodes(random *rand.Rand, c tenon.Code, axis int, shape [4]int) *hostCodes {
	h := &hostCodes{Quantization: tenon.Quantization{Code: c, Axis: max(axis, 0)}, shape: shape}
	low, high := c.Range()
	steps := 1
	if axis >= 0 {
		steps = shape[axis]
	}
	for range steps {
		h.Scales = append(h.Scales, 0.1+random.Float32())
		if c != tenon.CodeInt32 {
			h.Zeros = append(h.Zeros, low+random.IntN(high-low+1))
		}
	}
	eachPosition(shape, func(_, _, _, _ int) { h.values = append(h.values, low+random.IntN(high-low+1)) })
	return h
}

func TestQuantizePacksAsDocumented(t *testing.T) {
	t.Parallel()
	dt.EachScope(t, func(t *testing.T, s *scope) {
		random := rand.New(rand.NewPCG(1, 2))
		for _, c := range append(narrowCodes, tenon.CodeInt32) {
			for _, shape := range [][4]int{{2, 1, 3, 5}, {3, 11, 2, 1}, {1, 24, 19, 17}} {
				for axis := -1; axis < 2; axis++ {
					h := drawCodes(random, c, axis, shape)
					q := h.upload(s)
					h.check(t, s, q)
					dt.Near(t, s, "float64", s.Dequantize(q, tenon.Float64), h.reals(), 1e-15)
					if c != tenon.CodeInt32 {
						h.check(t, s, s.Quantize(s.Dequantize(q, tenon.Float32), h.Quantization))
					}
				}
			}
		}
	})
}

func TestQuantizedViewsGiveWhatCopiesGive(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		h := drawCodes(rand.New(rand.NewPCG(3, 4)), tenon.CodeUint4, -1, [4]int{2, 13, 3, 4})
		q := s.Quantize(awkward(s, tenon.FromSlice(s, h.reals(), h.shape[:]...)), h.Quantization)
		h.check(t, s, q)
		for _, data := range []*tensor{awkward(s, q.Data), misaligned(s, q.Data)} {
			q.Data = data
			dt.Near(t, s, "values", s.Dequantize(q, tenon.Float32), h.reals(), 1e-6)
		}
	})
}

// misaligned returns a dense copy of x that starts one element into its memory.
func misaligned(s *scope, x *tensor) *tensor {
	y := s.Reshape(s.Slice(s.Zeros(x.Type(), x.Len()+1), 0, 1, x.Len()+1), x.Shape()...)
	s.Copy(y, x)
	return y
}

func TestQuantizeRoundsHalfToEvenAndClamps(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x := tenon.FromSlice(s, []float64{0.25, 0.75, 1.25, -0.25, -0.75, math.NaN(), 1, math.Inf(1), math.Inf(-1), 1000, -2}, 1, -1, 1, 1)
		for _, dtype := range []tenon.DType{tenon.Float16, tenon.BFloat16, tenon.Float32, tenon.Float64} {
			q := s.Quantize(s.Cast(x, dtype), quantization(tenon.CodeUint4, 0.5, 3))
			dt.Equal(t, s, q.Data, 0x53, 0x35, 0x31, 0xf5, 0xf0, 0x30, 0x33, 0x33)
			dt.Equal(t, s, s.Dequantize(q, dtype), 0, 1, 1, 0, -1, 0, 1, 6, -1.5, 6, -1.5)
		}
		empty := s.Quantize(s.Zeros(tenon.Float32, 0, 3, 2, 2), quantization(tenon.CodeUint4, 1, 0))
		if got := s.Dequantize(empty, tenon.Float32).Shape(); !slices.Equal(got, []int{0, 3, 2, 2}) {
			t.Errorf("an empty tensor came back as %v", got)
		}
	})
}

func TestQuantizeNamesWhatIsWrong(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		for phrase, q := range map[string]tenon.Quantization{
			"scale must be positive and finite, not 0":     quantization(tenon.CodeUint4, 0, 0),
			"scale must be positive and finite, not -1":    quantization(tenon.CodeInt8, -1, 0),
			"scale must be positive and finite, not NaN":   quantization(tenon.CodeInt8, float32(math.NaN()), 0),
			"scale must be positive and finite, not +Inf":  quantization(tenon.CodeInt8, float32(math.Inf(1)), 0),
			"zero point must be from 0 to 15":              quantization(tenon.CodeUint4, 1, 16),
			"zero point must be from -128 to 127":          quantization(tenon.CodeInt8, 1, -129),
			"zero point must be from 0 to 0":               quantization(tenon.CodeInt32, 1, 1),
			"needs one scale, or 2 for its axis 0, not 0":  {Code: tenon.CodeUint8},
			"needs one scale, or 3 for its axis 1, not 2":  {Code: tenon.CodeUint8, Scales: []float32{1, 1}, Axis: 1},
			"needs one zero point, or 2 for its axis 0, n": {Code: tenon.CodeUint8, Scales: []float32{1}, Zeros: []int{0, 0, 0}},
			"Axis must be 0 or 1":                          {Code: tenon.CodeUint8, Scales: []float32{1}, Axis: 2},
		} {
			dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { s.Quantize(s.Zeros(tenon.Float32, 2, 3, 1, 1), q) }, "Quantize", phrase)
		}
		good := quantization(tenon.CodeUint4, 1, 0)
		dt.Fails(t, dev, tenon.ErrType, func(s *scope) { s.Quantize(s.Zeros(tenon.Float32, 1, 1, 1, 1), tenon.Quantization{}) }, "Code must be")
		dt.Fails(t, dev, tenon.ErrType, func(s *scope) { s.Quantize(s.Zeros(tenon.Uint8, 1, 1, 1, 1), good) }, "float type")
		dt.Fails(t, dev, tenon.ErrShape, func(s *scope) { s.Quantize(s.Zeros(tenon.Float32, 4), good) }, "[N, C, H, W]")
		dequantize := func(dtype tenon.DType, channels int, shape ...int) func(*scope) {
			return func(s *scope) {
				s.Dequantize(tenon.Quantized{Data: s.Zeros(dtype, shape...), Channels: channels, Quantization: good}, tenon.Float32)
			}
		}
		dt.Fails(t, dev, tenon.ErrType, dequantize(tenon.Int8, 8, 1, 1, 1, 1, 4), "Data must be uint8")
		dt.Fails(t, dev, tenon.ErrShape, dequantize(tenon.Uint8, 9, 1, 1, 1, 1, 4), "[N, 2, H, W, 4] for 9 Channels")
		dt.Fails(t, dev, tenon.ErrShape, dequantize(tenon.Uint8, 8, 4), "[N, 1, H, W, 4]")
		dt.Fails(t, dev, tenon.ErrShape, dequantize(tenon.Uint8, -1, 1, 0, 1, 1, 4), "-1 Channels")
		dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { s.Dequantize(tenon.Quantized{}, tenon.Float32) }, "nil")
	})
}
