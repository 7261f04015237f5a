package qconv

import (
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// planDirect takes every problem, slowly.
func planDirect(d op.QuantizedConv) (*backend.Plan, error) {
	blocks := op.CeilDiv(d.OutChannels, op.Lanes)
	const overflow = overflowFlag(0)
	task := func(call *backend.Call, _, _, tile int) {
		n, block, oy := tile/d.Out[0]/blocks, tile/d.Out[0]%blocks, tile%d.Out[0]
		for i := range d.Out[1] * op.Lanes {
			oc, total, at := block*op.Lanes+i%op.Lanes, 0, tile*d.Out[1]*op.Lanes+i
			if oc < d.OutChannels {
				total = sum(&d, call, n, oc, oy, i/op.Lanes)
				if overflow.check(call, total); d.Residual == op.CodeInt32 {
					overflow.check(call, total+load(d.Residual, call.Args[op.QuantizedResidual], at))
				}
			}
			finish(&d, call, total, oc, at)
		}
	}
	return &backend.Plan{Workspace: cacheLine, Run: func(s backend.Stream, call *backend.Call) error {
		overflow.in(call).Store(false)
		host.For(s, d.N*blocks*d.Out[0], task, call, 0)
		return overflow.err(call)
	}}, nil
}

func sum(d *op.QuantizedConv, call *backend.Call, n, oc, oy, ox int) (total int) {
	lane := func(n, channels, channel, pixels, pixel int) int {
		return ((n*op.CeilDiv(channels, op.Lanes)+channel/op.Lanes)*pixels+pixel)*op.Lanes + channel%op.Lanes
	}
	if s := d.BiasStrides; d.HasBias {
		total = load(op.CodeInt32, call.Args[op.QuantizedBias], n*s[0]+oc*s[1]+oy*s[2]+ox*s[3])
	}
	depth, wZero := d.InChannels/d.Groups, d.WZero(oc)
	first := oc / (d.OutChannels / d.Groups) * depth
	for tap := range d.Taps() {
		y, inRows := d.Source(0, oy, tap/d.Size[1])
		x, inCols := d.Source(1, ox, tap%d.Size[1])
		for c := 0; c < depth && inRows && inCols; c++ {
			total += (load(d.X, call.Args[op.QuantizedX], lane(n, d.InChannels, first+c, d.In[0]*d.In[1], y*d.In[1]+x)) - d.XZero) *
				(load(d.W, call.Args[op.QuantizedW], lane(oc, depth, c, d.Taps(), tap)) - wZero)
		}
	}
	return total
}

// finish stores one lane of the result.
func finish(d *op.QuantizedConv, call *backend.Call, sum, oc, at int) {
	v := d.YZero
	if oc < d.OutChannels {
		v = result(d, call, sum, oc, at)
	}
	store(d.Y, call.Args[op.QuantizedY], at, v)
}

func multiplier(call *backend.Call, oc int) float32 {
	return *(*float32)(call.Args[op.QuantizedMultiplier].Add(4 * oc).Host())
}

func result(d *op.QuantizedConv, call *backend.Call, sum, oc, at int) int {
	low, high := d.Y.Range()
	if d.ReLU {
		low = d.YZero
	}
	residual := 0
	if d.Residual != op.CodeNone {
		residual = load(d.Residual, call.Args[op.QuantizedResidual], at) - d.ResidualZero
	}
	if d.Y == op.CodeInt32 {
		return max(int(int32(sum+residual)), low)
	}
	v := float32(float32(int32(sum)) * multiplier(call, oc))
	if d.Residual != op.CodeNone {
		v += float32(float32(residual) * float32(call.Scalars[0]))
	}
	return int(min(max(math.RoundToEven(float64(v))+float64(d.YZero), float64(low)), float64(high)))
}

func load(c op.Code, p backend.Ptr, lane int) int {
	switch c {
	case op.CodeUint4:
		return int(*(*uint8)(p.Add(lane / 2).Host()) >> (lane % 2 * 4) & 15)
	case op.CodeUint8:
		return int(*(*uint8)(p.Add(lane).Host()))
	case op.CodeInt8:
		return int(*(*int8)(p.Add(lane).Host()))
	}
	return int(*(*int32)(p.Add(4 * lane).Host()))
}

// store writes lanes in rising order.
func store(c op.Code, p backend.Ptr, lane, v int) {
	switch {
	case c == op.CodeInt32:
		*(*int32)(p.Add(4 * lane).Host()) = int32(v)
	case c != op.CodeUint4:
		*(*uint8)(p.Add(lane).Host()) = uint8(v)
	case lane%2 == 0:
		*(*uint8)(p.Add(lane / 2).Host()) = uint8(v)
	default:
		*(*uint8)(p.Add(lane / 2).Host()) |= uint8(v) << 4
	}
}
