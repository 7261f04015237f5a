package ref

import (
	"math"

	"github.com/tenon/tenon/internal/op"
)

// A blocked is a quantised tensor in the NCHW8 layout.
type blocked struct {
	values           []float64
	code             op.Code
	channels, pixels int
}

func (b blocked) lane(n, channel, pixel int) int {
	return ((n*op.CeilDiv(b.channels, op.Lanes)+channel/op.Lanes)*b.pixels+pixel)*op.Lanes + channel%op.Lanes
}

func (b blocked) get(n, channel, pixel int) int {
	lane := b.lane(n, channel, pixel)
	if b.code == op.CodeUint4 {
		return int(b.values[lane/2]) >> (lane % 2 * 4) & 15
	}
	return int(at(b.values, lane))
}

// add sets a lane that is 0.
func (b blocked) add(n, channel, pixel, v int) {
	lane := b.lane(n, channel, pixel)
	if b.code == op.CodeUint4 {
		lane, v = lane/2, v<<(lane%2*4)
	}
	b.values[lane] += float64(v)
}

func init() {
	define(quantizedConv)
	define(quantizedLayer)
	defineTotal(recoding)
}

func quantizedConv(d op.QuantizedConv, args [][]float64, scalars []float64) error {
	pixels, groupIn, groupOut := d.Out[0]*d.Out[1], d.InChannels/d.Groups, d.OutChannels/d.Groups
	x := blocked{args[op.QuantizedX], d.X, d.InChannels, d.In[0] * d.In[1]}
	w := blocked{args[op.QuantizedW], d.W, groupIn, d.Taps()}
	y := blocked{args[op.QuantizedY], d.Y, d.OutChannels, pixels}
	residual := blocked{args[op.QuantizedResidual], d.Residual, d.OutChannels, pixels}
	clear(y.values)
	lanes := op.RoundUp(d.OutChannels, op.Lanes)
	for i := range d.N * lanes * pixels {
		n, oc, pixel := i/pixels/lanes, i/pixels%lanes, i%pixels
		if oc >= d.OutChannels {
			y.add(n, oc, pixel, d.YZero)
			continue
		}
		sum, wZero := int(at(args[op.QuantizedBias], (n*d.OutChannels+oc)*pixels+pixel)), d.WZero(oc)
		eachTap(&d.Window, pixel, func(tap, source int) {
			for ic := range groupIn {
				sum += (x.get(n, oc/groupOut*groupIn+ic, source) - d.XZero) * (w.get(oc, ic, tap) - wZero)
			}
		})
		r := residual.get(n, oc, pixel) - d.ResidualZero
		if sum != int(int32(sum)) || d.Y == op.CodeInt32 && sum+r != int(int32(sum+r)) {
			return op.ErrSumOverflow
		}
		y.add(n, oc, pixel, Requantize(&d, sum, r, float32(at(args[op.QuantizedMultiplier], oc)), float32(at(scalars, 0))))
	}
	return nil
}

// Requantize turns a sum, and a residual less its zero point, into a value of Y.
func Requantize(d *op.QuantizedConv, sum, residual int, multiplier, residualScale float32) int {
	low, high := d.Y.Range()
	if d.ReLU {
		low = d.YZero
	}
	if d.Y == op.CodeInt32 {
		return max(int(int32(sum+residual)), low)
	}
	v := float32(float32(int32(sum)) * multiplier) // The conversions keep Go from fusing.
	if d.Residual != op.CodeNone {
		v += float32(float32(residual) * residualScale)
	}
	return int(min(max(math.RoundToEven(float64(v))+float64(d.YZero), float64(low)), float64(high)))
}

func recoding(d op.Recoding, args [][]float64, scalars []float64) {
	floats, codes := args[op.RecodingFloats], blocked{args[op.RecodingCodes], d.Code, d.Channels, d.In[0] * d.In[1]}
	scale, zero, lanes, pixels := scalars[0], scalars[1], op.RoundUp(d.Channels, op.Lanes), d.Out[0]*d.Out[1]
	if !d.ToCodes {
		for i := range floats {
			floats[i] = math.Inf(-1)
			eachTap(&d.Window, i/d.Channels%pixels, func(_, source int) {
				floats[i] = max(floats[i], (float64(codes.get(i/d.Channels/pixels, i%d.Channels, source))-zero)*scale)
			})
		}
		return
	}
	clear(codes.values)
	low, high := d.Code.Range()
	for i := range d.N * pixels * lanes {
		channel, steps := i%lanes, 0.0
		if at := i/lanes*d.Channels + channel; channel < d.Channels && !math.IsNaN(floats[at]) {
			steps = math.RoundToEven(float64(float32(floats[at]) / float32(scale)))
		}
		codes.add(i/lanes/pixels, channel, i/lanes%pixels, int(min(max(steps+zero, float64(low)), float64(high))))
	}
}

func quantizedLayer(d op.QuantizedLayer, args [][]float64, scalars []float64) error {
	if d.Quantizes {
		recoding(d.Before(), [][]float64{args[op.LayerInput], args[op.QuantizedX]}, scalars[1:])
	}
	err := quantizedConv(d.Conv, args, scalars)
	if d.Dequantizes() {
		recoding(d.After(), [][]float64{args[op.LayerOutput], args[op.QuantizedY]}, scalars[3:])
	}
	channels, pixels := d.Conv.OutChannels, d.Pool.Out[0]*d.Pool.Out[1]
	for i := range args[op.LayerDenseOutput] {
		args[op.LayerDenseOutput][i] = args[op.LayerOutput][(i/pixels/channels*pixels+i%pixels)*channels+i/pixels%channels]
	}
	return err
}
