package pool

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/sweep"
	"github.com/tenon/tenon/internal/op"
)

// taskElements is about how many elements a task reads.
const taskElements = 64 << 10

// A pass runs a kernel over every pixel of a result.
type pass struct {
	*op.Pool
	sweep    *sweep.Sweep
	kernel   func(strip)
	src, dst buffer
	threads  int
	// A large window's channels are cut into blocks. The last takes the remainder too, so each fills a vector.
	blocks, blockChannels int
}

func newPass(m *host.Machine, d *op.Pool, kernel func(strip), src, dst buffer, rows, cols sweep.Axis) stage {
	p := &pass{Pool: d, kernel: kernel, src: src, dst: dst, threads: m.Threads}
	p.blockChannels = min(op.RoundUp(op.CeilDiv(taskElements, rows.MostTaps()*cols.MostTaps()), 64), d.Channels)
	p.blocks, p.sweep = d.Channels/p.blockChannels, sweep.New(m, d.N, rows, cols, max(taskElements/p.blockChannels, 1), 1)
	return stage{p.sweep.Tasks() * p.blocks, p.run}
}

func (p *pass) run(call *backend.Call, _, _, task int) {
	first, channels := task%p.blocks*p.blockChannels, p.blockChannels
	if task%p.blocks == p.blocks-1 {
		channels = p.Channels - first
	}
	size, argmaxSize := p.Type.Wide().Size(), p.ArgmaxType().Size()
	if !p.Type.IsFloat() {
		size = 1
	}
	src, dst, rows, cols := p.src.at(call), p.dst.at(call), &p.sweep.Rows, &p.sweep.Cols
	s := strip{
		channels: channels, srcStep: cols.SrcStep * p.Channels, dstStep: cols.DstStep * p.Channels,
		rows:  taps{srcStep: rows.TapSrcStep * cols.SrcSize * p.Channels, tapStep: rows.TapStep * p.Size[1]},
		cols:  taps{srcStep: cols.TapSrcStep * p.Channels, tapStep: cols.TapStep},
		noTap: p.Taps(), afterReLU: p.AfterReLU,
	}
	p.sweep.Each(task/p.blocks, func(from, to int, row, col *sweep.Run) {
		from, to = from*p.Channels+first, to*p.Channels+first
		s.pixels, s.dst = col.Count, unsafe.Add(dst, to*size)
		host.WillWrite(p.threads, s.dst, s.pixels, s.dstStep*size, channels*size)
		if p.Argmax && !p.Backward {
			s.argmax = unsafe.Add(call.Args[op.PoolArgmax].Host(), to*argmaxSize)
		}
		if row.Taps == 0 || col.Taps == 0 {
			p.fillEmpty(&s)
			return
		}
		if p.Argmax && p.Backward {
			s.argmax = unsafe.Add(call.Args[op.PoolArgmax].Host(), from*argmaxSize)
		}
		s.src, s.rows.count, s.cols.count = unsafe.Add(src, from*size), row.Taps, col.Taps
		s.firstTap, s.divisor = row.FirstTap*p.Size[1]+col.FirstTap, float64(row.Divisor*col.Divisor)
		p.kernel(s)
	})
}

// fillEmpty writes pixels that read nothing.
func (p *pass) fillEmpty(s *strip) {
	sum, argmax := p.Type.Wide(), p.ArgmaxType()
	for i := range s.pixels {
		at := i * s.dstStep
		if p.Average || p.Backward {
			clear(pixel[byte](s.dst, at*sum.Size(), s.channels*sum.Size()))
			continue
		}
		for c := range s.channels {
			sum.Store(unsafe.Add(s.dst, (at+c)*sum.Size()), math.Inf(-1))
			if p.Argmax {
				argmax.StoreInt(unsafe.Add(s.argmax, (at+c)*argmax.Size()), int64(s.noTap))
			}
		}
	}
}
