package pool

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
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
}

func newPass(d *op.Pool, kernel func(strip), src, dst buffer, rows, cols sweep.Axis) stage {
	p := &pass{d, sweep.New(d.N, rows, cols, taskElements/d.Channels, 1), kernel, src, dst}
	return stage{p.sweep.Tasks(), p.run}
}

func (p *pass) run(call *backend.Call, _, _, task int) {
	pixelBytes, argmaxBytes := p.Channels*p.Type.Wide().Size(), p.Channels*p.ArgmaxType().Size()
	src, dst, rows, cols := p.src.at(call), p.dst.at(call), &p.sweep.Rows, &p.sweep.Cols
	s := strip{
		channels: p.Channels, srcStep: cols.SrcStep * p.Channels, dstStep: cols.DstStep * p.Channels,
		rows:  taps{srcStep: rows.TapSrcStep * cols.SrcSize * p.Channels, tapStep: rows.TapStep * p.Size[1]},
		cols:  taps{srcStep: cols.TapSrcStep * p.Channels, tapStep: cols.TapStep},
		noTap: p.Taps(), afterReLU: p.AfterReLU,
	}
	p.sweep.Each(task, func(from, to int, row, col *sweep.Run) {
		s.pixels, s.dst = col.Count, unsafe.Add(dst, to*pixelBytes)
		if p.Argmax && !p.Backward {
			s.argmax = unsafe.Add(call.Args[op.PoolArgmax].Host(), to*argmaxBytes)
		}
		if row.Taps == 0 || col.Taps == 0 {
			p.fillEmpty(&s)
			return
		}
		if p.Argmax && p.Backward {
			s.argmax = unsafe.Add(call.Args[op.PoolArgmax].Host(), from*argmaxBytes)
		}
		s.src, s.rows.count, s.cols.count = unsafe.Add(src, from*pixelBytes), row.Taps, col.Taps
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
			clear(pixel[byte](s.dst, at*sum.Size(), p.Channels*sum.Size()))
			continue
		}
		for c := range p.Channels {
			sum.Store(unsafe.Add(s.dst, (at+c)*sum.Size()), math.Inf(-1))
			if p.Argmax {
				argmax.StoreInt(unsafe.Add(s.argmax, (at+c)*argmax.Size()), int64(s.noTap))
			}
		}
	}
}
