package onnx_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
)

// An integerConvCase is a random convolution of bytes, with one zero point for each output channel.
type integerConvCase struct {
	x, w, xZero, wZeros      tenon.Array
	groups                   int
	strides, dilations, pads []int
}

func newIntegerConvCase(random *rand.Rand, axes int) integerConvCase {
	numbers := func(count, low, high int) []int {
		list := make([]int, count)
		for i := range list {
			list[i] = low + random.IntN(high-low+1)
		}
		return list
	}
	codes := func(t tenon.DType, shape ...int) tenon.Array {
		a := zerosOf(t, shape...)
		for i := range a.Data {
			a.Data[i] = byte(random.Uint32())
		}
		return a
	}
	types := []tenon.DType{tenon.Uint8, tenon.Int8}
	xType, wType, groups, channels := types[random.IntN(2)], types[random.IntN(2)], 1+random.IntN(3), numbers(2, 1, 9)
	return integerConvCase{
		codes(xType, append([]int{2, groups * channels[0]}, numbers(axes, 5, 6)...)...), codes(wType, append([]int{groups * channels[1], channels[0]}, numbers(axes, 1, 3)...)...),
		codes(xType), codes(wType, groups*channels[1]), groups, numbers(axes, 1, 3), numbers(axes, 1, 2), numbers(2*axes, 0, 2),
	}
}

func coordinatesOf(position int, shape []int) []int {
	at := make([]int, len(shape))
	for i, size := range slices.Backward(shape) {
		at[i], position = position%size, position/size
	}
	return at
}

// sums is the convolution by its definition.
func (c integerConvCase) sums() (sums []int32, shape []int) {
	x, w, xZero, wZeros := tenon.Values[int32](c.x), tenon.Values[int32](c.w), tenon.Values[int32](c.xZero)[0], tenon.Values[int32](c.wZeros)
	shape, taps := []int{c.x.Shape[0], c.w.Shape[0]}, c.w.Len()/c.w.Shape[0]
	for i, length := range c.x.Shape[2:] {
		shape = append(shape, (length+c.pads[i]+c.pads[len(c.strides)+i]-(c.w.Shape[2+i]-1)*c.dilations[i]-1)/c.strides[i]+1)
	}
	sums = make([]int32, tenon.Array{Shape: shape}.Len())
	for k := range taps {
		tap := coordinatesOf(k, c.w.Shape[1:])
		for i := range sums {
			out := coordinatesOf(i, shape)
			from, inside := out[0]*c.x.Shape[1]+out[1]/(shape[1]/c.groups)*c.w.Shape[1]+tap[0], true
			for axis, length := range c.x.Shape[2:] {
				at := out[2+axis]*c.strides[axis] + tap[1+axis]*c.dilations[axis] - c.pads[axis]
				from, inside = from*length+at, inside && at >= 0 && at < length
			}
			if inside {
				sums[i] += (x[from] - xZero) * (w[out[1]*taps+k] - wZeros[out[1]])
			}
		}
	}
	return sums, shape
}

func TestIntegerConvolutionsAreExact(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		random := rand.New(rand.NewPCG(1, 2))
		for trial := range 24 {
			c := newIntegerConvCase(random, 1+trial%3)
			sums, shape := c.sums()
			// The scales are powers of 2, so only the last step rounds.
			scales, bias, codes := make([]float32, shape[1]), make([]int32, shape[1]), make([]uint8, len(sums))
			for i := range scales {
				scales[i], bias[i] = 1/float32(int(128)<<random.IntN(3)), random.Int32N(2000)-1000
			}
			for i, sum := range sums {
				channel := coordinatesOf(i, shape)[1]
				codes[i] = uint8(min(max(math.RoundToEven(float64(sum+bias[channel])*float64(scales[channel])/4)+100, 0), 255))
			}
			window, number := attributes{"group": c.groups, "strides": c.strides, "dilations": c.dilations, "pads": c.pads}, onnxbuild.Scalar[float32]
			linear := []any{c.x, number(0.5), c.xZero, c.w, tenon.NewArray(scales), c.wZeros, number(2), onnxbuild.Scalar[uint8](100), tenon.NewArray(bias)}
			for i, node := range []nodeCase{{"ConvInteger", window, []any{c.x, c.w, c.xZero, c.wZeros}, ""}, {"QLinearConv", window, linear, ""}} {
				want := []tenon.Array{tenon.NewArray(sums, shape...), tenon.NewArray(codes, shape...)}[i]
				data, inputs := node.model(21, trial%2 == 0)
				model := parse(t, dev, data)
				for range 3 {
					if err := difference(must(model.Run(t.Context(), inputs))(t)["y"], want, 0, 0); err != nil {
						t.Fatalf("%s of %v and %v with %v: %v", node.op, c.x, c.w, window, err)
					}
				}
			}
		}
	})
}
