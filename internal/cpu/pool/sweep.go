package pool

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// taskElements is about how many elements a task, and at most a kernel call, reads.
const taskElements = 32 << 10

// A sweep runs a kernel over every pixel of a result.
type sweep struct {
	*op.Pool
	kernel           func(strip)
	src, dst         buffer
	srcSize, dstSize [2]int
	rowAxis, colAxis axis
	rows, pieces     []run
	stripsPerTask    int
}

func newSweep(d *op.Pool, kernel func(strip), src, dst buffer, srcSize, dstSize [2]int, rows, cols axis) stage {
	s := &sweep{Pool: d, kernel: kernel, src: src, dst: dst, srcSize: srcSize, dstSize: dstSize, rowAxis: rows, colAxis: cols}
	perPixel := d.Channels * rows.mostTaps() * cols.mostTaps()
	s.rows, s.pieces = rows.positions(dstSize[0]), cols.cut(max(taskElements/perPixel, 1))
	s.stripsPerTask = op.CeilDiv(taskElements*len(s.pieces), perPixel*dstSize[1])
	return stage{op.CeilDiv(s.strips(), s.stripsPerTask), s.run}
}

func (a *axis) mostTaps() int {
	most := 1
	for _, r := range a.runs {
		most = max(most, r.taps)
	}
	return most
}

func (s *sweep) strips() int { return s.N * len(s.rows) * len(s.pieces) }

func (s *sweep) run(call *backend.Call, _, _, task int) {
	size, argmaxSize := s.Type.Wide().Size(), s.ArgmaxType().Size()
	src, dst := s.src.at(call), s.dst.at(call)
	st := strip{
		channels: s.Channels, srcStep: s.colAxis.srcStep * s.Channels, dstStep: s.colAxis.dstStep * s.Channels,
		rows:  taps{srcStep: s.rowAxis.tapSrcStep * s.srcSize[1] * s.Channels, tapStep: s.rowAxis.tapStep * s.Size[1]},
		cols:  taps{srcStep: s.colAxis.tapSrcStep * s.Channels, tapStep: s.colAxis.tapStep},
		noTap: s.Taps(), afterReLU: s.AfterReLU,
	}
	first := task * s.stripsPerTask
	image, y, piece := first/len(s.pieces)/len(s.rows), first/len(s.pieces)%len(s.rows), first%len(s.pieces)
	for range min(s.stripsPerTask, s.strips()-first) {
		row, col := &s.rows[y], &s.pieces[piece]
		from := ((image*s.srcSize[0]+row.source)*s.srcSize[1] + col.source) * s.Channels
		to := ((image*s.dstSize[0]+y)*s.dstSize[1] + col.first) * s.Channels
		st.pixels, st.dst = col.count, unsafe.Add(dst, to*size)
		if s.Argmax && !s.Backward {
			st.argmax = unsafe.Add(call.Args[op.PoolArgmax].Host(), to*argmaxSize)
		}
		if row.taps == 0 || col.taps == 0 {
			s.fillEmpty(&st)
		} else {
			if s.Argmax && s.Backward {
				st.argmax = unsafe.Add(call.Args[op.PoolArgmax].Host(), from*argmaxSize)
			}
			st.src, st.rows.count, st.cols.count = unsafe.Add(src, from*size), row.taps, col.taps
			st.firstTap, st.divisor = row.firstTap*s.Size[1]+col.firstTap, float64(row.divisor*col.divisor)
			s.kernel(st)
		}
		if piece++; piece == len(s.pieces) {
			if piece, y = 0, y+1; y == len(s.rows) {
				y, image = 0, image+1
			}
		}
	}
}

// fillEmpty writes pixels that read nothing.
func (s *sweep) fillEmpty(st *strip) {
	sum, argmax := s.Type.Wide(), s.ArgmaxType()
	for i := range st.pixels {
		at := i * st.dstStep
		if s.Average || s.Backward {
			clear(pixel[byte](st.dst, at*sum.Size(), s.Channels*sum.Size()))
			continue
		}
		for c := range s.Channels {
			sum.Store(unsafe.Add(st.dst, (at+c)*sum.Size()), math.Inf(-1))
			if s.Argmax {
				argmax.StoreInt(unsafe.Add(st.argmax, (at+c)*argmax.Size()), int64(st.noTap))
			}
		}
	}
}
