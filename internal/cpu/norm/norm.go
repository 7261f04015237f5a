// Package norm computes LayerNorm and RMSNorm on the CPU. A few rows at a time
// stay in the cache while several kernels visit them, so memory is passed once.
package norm

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the algorithms to a machine.
func Register(m *host.Machine) {
	m.Register(op.FamilyNorm, backend.For("rows", func(d op.Norm) (*backend.Plan, error) {
		if d.Type == op.Float64 {
			return newPlan[float64](m, d), nil
		}
		return newPlan[float32](m, d), nil
	}))
}

const (
	// A group is the rows that the kernels visit together.
	groupElements = 2048
	mostGroupRows = 32
	tileElements  = 16 << 10
	// A sum in the compute type has at most so many terms along a row, and down
	// a column. Those sums are added in float64.
	segment      = 4096
	mostTileRows = 512
)

type plan[T float32 | float64] struct {
	op.Norm
	kernels
	groupRows, tileRows, tiles, threads int
}

// statistics has an entry for each row of a group.
type statistics[T float32 | float64] struct {
	// The normalised row is (x − centre)·scale + shift: the centre is the rounded
	// mean, and the shift makes up for that rounding.
	centre, scale, shift [mostGroupRows]T
	// Backward, dx is (dy·weight + unit·slope + offset)·scale.
	slope, offset [mostGroupRows]T
	pieces        [moments][mostGroupRows]T
	means         [moments][mostGroupRows]float64
}

func newPlan[T float32 | float64](m *host.Machine, d op.Norm) *backend.Plan {
	p := &plan[T]{Norm: d, kernels: compile(m.ISA, &d), threads: m.Threads, groupRows: min(max(groupElements/d.Length, 1), mostGroupRows)}
	p.tileRows = m.TileSize(d.Rows, op.CeilDiv(groupElements, d.Length), op.CeilDiv(tileElements, d.Length))
	if p.sumsColumns() { // Each tile has sums of its own, so tiles are few.
		p.tileRows = min(max(p.tileRows, op.CeilDiv(tileElements/2, d.Length), op.CeilDiv(d.Rows, 4*m.Threads)), mostTileRows)
	}
	p.tiles = op.CeilDiv(d.Rows, p.tileRows)
	rows, columns, columnTiles, workspace := p.rows, p.columns, 0, 0
	if p.sumsColumns() {
		columnTiles, workspace = op.CeilDiv(d.Length, columnTile), 2*p.tiles*p.partialStride()*d.Type.Wide().Size()
	}
	return &backend.Plan{Workspace: workspace, Run: func(s backend.Stream, call *backend.Call) error {
		host.For(s, p.tiles, rows, call, 0)
		host.For(s, columnTiles, columns, call, 0)
		return nil
	}}
}

// at places the rows of an operand of X's shape.
func (p *plan[T]) at(call *backend.Call, operand, row, col int) rowwise.Rows {
	size := p.Type.Size()
	return rowwise.Rows{First: unsafe.Add(call.Args[operand].Host(), (row*p.Length+col)*size), Step: p.Length * size}
}

// vector places the weight or the bias, if it is present.
func (p *plan[T]) vector(call *backend.Call, present bool, operand, col int) rowwise.Rows {
	if !present {
		return rowwise.Rows{}
	}
	return rowwise.Rows{First: unsafe.Add(call.Args[operand].Host(), col*p.WeightType.Size())}
}

func perRow[T any](values *[mostGroupRows]T) rowwise.Rows { return rowwise.Of(values[:], 1) }

func (p *plan[T]) rows(call *backend.Call, _, _, tile int) {
	var st statistics[T]
	var weightSums, biasSums rowwise.Rows
	if p.sumsColumns() {
		weights, biases := p.partials(call, tile)
		clear(weights)
		clear(biases)
		weightSums, biasSums = rowwise.Of(weights, 0), rowwise.Of(biases, 0)
	}
	weight, centre, scale, shift := p.vector(call, p.Weight, op.NormWeight, 0), perRow(&st.centre), perRow(&st.scale), perRow(&st.shift)
	for row, end := tile*p.tileRows, min((tile+1)*p.tileRows, p.Rows); row < end; row += p.groupRows {
		n := min(p.groupRows, end-row)
		if !p.Backward {
			y := p.at(call, op.NormY, row, 0)
			host.WillWrite(p.threads, y.First, 1, 0, min(n*y.Step, tileElements))
		}
		p.measure(call, &st, row, n)
		x, y, next := p.at(call, op.NormX, row, 0), p.at(call, op.NormY, row, 0), min(row+n, p.Rows-n)
		nextX, nextY := p.at(call, op.NormX, next, 0), p.at(call, op.NormY, next, 0)
		if !p.Backward {
			p.write.Run(n, p.Length, x, weight, centre, scale, shift, nextX, p.vector(call, p.Bias, op.NormBias, 0), y)
			continue
		}
		dx := p.at(call, op.NormXGrad, row, 0)
		p.write.Run(n, p.Length, x, weight, centre, scale, shift, nextX, nextY, y, perRow(&st.slope), perRow(&st.offset),
			dx, weightSums, biasSums, dx, weightSums, biasSums)
	}
}

// measure works out the statistics of n rows.
func (p *plan[T]) measure(call *backend.Call, st *statistics[T], row, n int) {
	if !p.RMS {
		p.average(call, st, p.sum, 1, row, n)
		for i := range n {
			st.centre[i] = T(st.means[0][i])
		}
	}
	p.average(call, st, p.moments, p.momentCount, row, n)
	for i := range n {
		square, rest, dot, gradient := st.means[momentSquare][i], st.means[momentRest][i], st.means[momentDot][i], st.means[momentGradient][i]
		if p.RMS {
			rest, gradient = 0, 0
		}
		scale := 1 / math.Sqrt(max(square-rest*rest, 0)+call.Scalars[0])
		st.scale[i], st.shift[i] = T(scale), T(-rest*scale)
		st.slope[i], st.offset[i] = T((rest*gradient-dot)*scale), T(-gradient)
	}
}

// average sets the first means from the sums that a kernel gives.
func (p *plan[T]) average(call *backend.Call, st *statistics[T], k rowwise.Kernel, count, row, n int) {
	for moment := range count {
		clear(st.means[moment][:n])
	}
	share := 1 / float64(p.Length)
	for col := 0; col < p.Length; col += segment {
		k.Run(n, min(segment, p.Length-col), p.at(call, op.NormX, row, col), p.vector(call, p.Weight, op.NormWeight, col), perRow(&st.centre),
			p.at(call, op.NormY, row, col), perRow(&st.pieces[0]), perRow(&st.pieces[1]), perRow(&st.pieces[2]), perRow(&st.pieces[3]))
		for moment := range count {
			for i, sum := range st.pieces[moment][:n] {
				st.means[moment][i] += float64(sum) * share
			}
		}
	}
}

// columnTile is the number of columns whose partial sums a task adds up.
const columnTile = 256

func (p *plan[T]) sumsColumns() bool { return p.WeightGrad != op.Absent || p.BiasGrad != op.Absent }

// partialStride keeps the tiles' sums on cache lines of their own.
func (p *plan[T]) partialStride() int { return op.RoundUp(p.Length, 16) }

// partials returns a tile's share of the weight's and the bias's gradients.
func (p *plan[T]) partials(call *backend.Call, tile int) (weights, biases []T) {
	stride := p.partialStride()
	both := backend.Slice[T](call.Workspace, 2*stride*p.tiles)[2*stride*tile:]
	return both[:p.Length], both[stride:][:p.Length]
}

func (p *plan[T]) columns(call *backend.Call, _, _, columns int) {
	var weightSums, biasSums [columnTile]float64
	first := columns * columnTile
	n := min(columnTile, p.Length-first)
	for tile := range p.tiles {
		weights, biases := p.partials(call, tile)
		for i := range n {
			weightSums[i] += float64(weights[first+i])
			biasSums[i] += float64(biases[first+i])
		}
	}
	p.store(call, op.NormWeightGrad, p.WeightGrad, first, weightSums[:n])
	p.store(call, op.NormBiasGrad, p.BiasGrad, first, biasSums[:n])
}

func (p *plan[T]) store(call *backend.Call, operand int, role op.Role, first int, sums []float64) {
	if role == op.Absent {
		return
	}
	for i, sum := range sums {
		at := p.vector(call, true, operand, first+i).First
		if role == op.InOut {
			sum += p.WeightType.Load(at)
		}
		p.WeightType.Store(at, sum)
	}
}
