// Package sweep walks a window over images in place, for operators that keep
// channels apart. It cuts the result into strips: evenly spaced pixels of a row
// whose windows the image clips alike, so that kernels meet no edge.
package sweep

import (
	"cmp"
	"slices"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A Sweep shares out the strips of a batch as tasks.
type Sweep struct {
	Rows, Cols    Axis
	rows, pieces  []Run
	strips        int
	stripsPerTask int
}

// New returns a sweep whose tasks visit about taskTaps taps each, or fewer to give every thread
// some. No strip has more, unless it is only stripPixels long.
func New(m *host.Machine, images int, rows, cols Axis, taskTaps, stripPixels int) *Sweep {
	taps := rows.MostTaps() * cols.MostTaps()
	s := &Sweep{Rows: rows, Cols: cols, rows: rows.cut(1), pieces: cols.cut(op.RoundUp(max(taskTaps/taps, 1), stripPixels))}
	for _, runs := range [][]Run{s.rows, s.pieces} {
		slices.SortFunc(runs, func(a, b Run) int { return cmp.Compare(a.First, b.First) })
	}
	s.strips = images * len(s.rows) * len(s.pieces)
	most := op.CeilDiv(max(taskTaps, 1)*len(s.pieces), taps*cols.DstSize)
	s.stripsPerTask = m.TileSize(s.strips, most/4, most)
	return s
}

// Tasks is the number of tasks.
func (s *Sweep) Tasks() int { return op.CeilDiv(s.strips, s.stripsPerTask) }

// Each visits the strips of a task. The pixel of the source that a strip's
// first tap reads, if it has any, and its first pixel of the result count from the start of the batch.
func (s *Sweep) Each(task int, visit func(from, to int, row, col *Run)) {
	first := task * s.stripsPerTask
	image, y, piece := first/len(s.pieces)/len(s.rows), first/len(s.pieces)%len(s.rows), first%len(s.pieces)
	for range min(s.stripsPerTask, s.strips-first) {
		row, col := &s.rows[y], &s.pieces[piece]
		visit((image*s.Rows.SrcSize+row.Source)*s.Cols.SrcSize+col.Source, (image*s.Rows.DstSize+y)*s.Cols.DstSize+col.First, row, col)
		if piece++; piece == len(s.pieces) {
			if piece, y = 0, y+1; y == len(s.rows) {
				y, image = 0, image+1
			}
		}
	}
}
