package gpu

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

// cudnnPlanner is the state with which a device asks cuDNN for plans. Each stream has its own to run them.
type cudnnPlanner struct {
	sync.Mutex
	handle  driver.CuDNN
	planned atomic.Bool
}

var cudnnTypes = map[op.DType]driver.CuDNNType{
	op.Float16: driver.CuDNNFloat16, op.BFloat16: driver.CuDNNBFloat16, op.Float32: driver.CuDNNFloat32, op.Float64: driver.CuDNNFloat64,
}

// planFusedCuDNN takes what cuDNN does on tensor cores with no pass over the result after it.
// Refusing the rest, before the library is loaded, saves the heuristic that time.
func planFusedCuDNN(b *builder, d op.Conv) error {
	switch {
	case !d.Type.IsHalf() && !d.TF32:
		return backend.Refuse("needs float16, bfloat16 or TF32")
	case d.Pass != op.ConvFilterGrad && d.Epilogue != op.Epilogue{}:
		return backend.Refuse("has no epilogue")
	}
	b.reluctant = d.Pass != op.ConvFilterGrad && b.Arch == 90 && d.Type.IsHalf()
	return planCuDNN(0)(b, d)
}

// planCuDNN plans with cuDNN's suggestion of the given rank. The epilogue is a pass of our own.
func planCuDNN(rank int) func(*builder, op.Conv) error {
	return func(b *builder, d op.Conv) error {
		call, err := b.newCuDNNCall(&d, rank)
		if err != nil {
			return err
		}
		if d.Pass != op.ConvFilterGrad {
			call.at[op.ConvW] = b.arrangeFilter(&d, channelsLastFilter(&d))
		}
		result := convResult(&d)
		sums, shape := result, result.Shape
		sums.Layout = op.ChannelsLast(d.Type, shape[0], shape[1], shape[2], shape[3])
		direct := d.Epilogue == op.Epilogue{} && !result.misaligned && result.SamePlaces(&sums.Layout)
		if !direct {
			sums.at, sums.misaligned = b.scratch(sums.Bytes()), false
		}
		call.at[d.Result()], call.workspace = sums.at, b.scratch(call.convolution.Workspace)
		b.steps = append(b.steps, call.queue)
		if !direct {
			b.finishConv(&d, sums, result)
		}
		if d.BiasGrad {
			pixels := op.Dense(d.Type, d.N*d.Out[0]*d.Out[1], d.OutChannels)
			b.sumLongRows(view{Layout: pixels.Permute(1, 0), at: operand(op.ConvY)}, d.Type, operand(op.ConvBias), d.BiasGradAccumulate, true)
		}
		return nil
	}
}

type cudnnCall struct {
	convolution *driver.Convolution
	at          [3]ref // X, W and Y
	workspace   ref
}

// cudnnRefusal keeps from cuDNN the problems for which some of its engines, with no numerical
// note to mark them, give wrong results around a NaN or an infinity; and those that could overflow.
func cudnnRefusal(d *op.Conv) error {
	switch filterGrad := d.Pass == op.ConvFilterGrad; {
	case d.Groups > 1 && (!filterGrad || d.Groups == d.InChannels):
		return backend.Refuse("may spread a NaN beyond its group or window")
	case filterGrad && !d.Type.IsHalf() && !d.TF32:
		return backend.Refuse("may spread a NaN over a filter gradient that is not for tensor cores")
	case d.Pass == op.ConvForward && d.Type.IsHalf():
		return backend.Refuse("may turn −Inf into 0 in a forward pass of a half type")
	case !filterGrad && d.Type == op.Float16 && d.Epilogue != op.Epilogue{Activation: d.Activation}:
		return backend.Refuse("rounds its sums to float16, where they could overflow before the epilogue")
	}
	return nil
}

func cudnnSpec(d *op.Conv) (spec driver.ConvSpec, err error) {
	sizes := func(l op.Layout) [4]int64 {
		return [4]int64{int64(l.Shape[0]), int64(l.Shape[1]), int64(l.Shape[2]), int64(l.Shape[3])}
	}
	spec = driver.ConvSpec{Pass: int(d.Pass), Type: cudnnTypes[d.Type], X: sizes(d.XLayout()), W: sizes(d.WLayout()), Y: sizes(d.YLayout()), TF32: d.TF32}
	if err := cudnnRefusal(d); err != nil {
		return spec, err
	}
	for i := range spec.Pad {
		// Some engines accept uneven padding, and then give a wrong filter gradient.
		if room := d.In[i] + 2*d.Pad[i] - d.Reach(i); room < 0 || room/d.Stride[i]+1 != d.Out[i] || d.Pad[i] < 0 {
			return spec, backend.Refuse("needs the same padding at both ends of an axis")
		}
		spec.Stride[i], spec.Dilation[i], spec.Pad[i] = int64(d.Stride[i]), int64(d.Dilation[i]), int64(d.Pad[i])
	}
	for _, image := range []int{op.ConvX, op.ConvY} {
		if image != d.Result() && d.Misaligned.Has(image) {
			return spec, backend.Refuse("needs images aligned to 16 bytes")
		}
	}
	return spec, needWalk(d)
}

func (b *builder) newCuDNNCall(d *op.Conv, rank int) (*cudnnCall, error) {
	spec, err := cudnnSpec(d)
	if err != nil {
		return nil, err
	}
	if b.context == nil {
		return nil, backend.Refuse("needs a GPU to plan on")
	}
	if _, err := driver.LoadCuDNN(); err != nil {
		return nil, backend.Refuse("is unavailable: %v", err)
	}
	call, planner := &cudnnCall{at: [3]ref(operands(3))}, &b.cudnnPlanner
	planner.Lock()
	defer planner.Unlock()
	err = b.context.Do(func() (err error) {
		if planner.handle == 0 {
			planner.handle, err = driver.NewCuDNN(0)
		}
		if err == nil {
			call.convolution, err = planner.handle.NewConvolution(spec, rank)
		}
		if err != nil {
			return backend.Refuse("was turned down by cuDNN: %v", err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	planner.planned.Store(true)
	runtime.AddCleanup(call, (*driver.Convolution).Free, call.convolution)
	return call, nil
}

func (call *cudnnCall) queue(s *stream, c *backend.Call) error {
	if err := s.startCuDNN(); err != nil {
		return err
	}
	defer runtime.KeepAlive(call)
	return call.convolution.Run(s.cudnn, call.at[op.ConvX].address(s, c), call.at[op.ConvW].address(s, c), call.at[op.ConvY].address(s, c),
		call.workspace.address(s, c))
}

// startCuDNN prepares the stream for the device's cuDNN plans, if it has any. That cannot be done during a capture.
func (s *stream) startCuDNN() (err error) {
	if s.cudnn == 0 && s.cudnnPlanner.planned.Load() {
		s.cudnn, err = driver.NewCuDNN(s.handle)
	}
	return err
}
