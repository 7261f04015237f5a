package ref

import (
	"math"

	"github.com/tenon/tenon/internal/op"
)

func init() {
	defineTotal(pad)
	defineTotal(resample)
	defineTotal(gridSample)
	define(scatter)
}

func pad(d op.Pad, args [][]float64, _ []float64) {
	for i := range args[op.PadY] {
		rest, from, stride, inside := i, 0, 1, true
		for axis := d.Rank - 1; axis >= 0; axis-- {
			a := &d.Axes[axis]
			source := a.Source(d.Mode, rest%a.Out)
			rest, from, stride, inside = rest/a.Out, from+source*stride, stride*a.In, inside && source >= 0
		}
		if args[op.PadY][i] = at(args[op.PadValue], 0); inside {
			args[op.PadY][i] = args[op.PadX][from]
		}
	}
}

func resample(d op.Resample, args [][]float64, _ []float64) {
	eachTap := func(axis, position int, visit func(source int, weight float64)) {
		sources, starts := args[op.ResampleSources+axis], args[op.ResampleStarts+axis]
		if d.Copies {
			visit(int(sources[position]), 1)
			return
		}
		for tap := int(starts[position]); tap < int(starts[position+1]); tap++ {
			visit(int(sources[tap]), args[op.ResampleWeights+axis][tap])
		}
	}
	rows, columns := d.Axes[0], d.Axes[1]
	for i := range args[op.ResampleY] {
		pixel, sum := i/d.Inner, 0.0
		outer := pixel / columns.Out / rows.Out
		eachTap(0, pixel/columns.Out%rows.Out, func(row int, u float64) {
			eachTap(1, pixel%columns.Out, func(column int, v float64) {
				sum += u * v * args[op.ResampleX][((outer*rows.In+row)*columns.In+column)*d.Inner+i%d.Inner]
			})
		})
		args[op.ResampleY][i] = sum
	}
}

func gridSample(d op.GridSample, args [][]float64, _ []float64) {
	x, y := args[op.GridX], args[op.GridY]
	clear(args[[...]int{op.GridY, op.GridX, op.GridPointsGrad}[d.Pass]])
	for point := range d.N * d.Points {
		// corner returns a corner's pixel and weight, or the weight's derivative along an axis.
		corner := func(number, derived int) (pixel int, weight float64) {
			weight = 1
			for axis, size := range d.In[:d.Axes] {
				var taps [4]op.GridTap[float64]
				op.GridTaps(&d, args[op.GridPoints][(point+1)*d.Axes-1-axis], size, &taps)
				tap := taps[number%d.Taps]
				if axis == derived {
					tap.Weight = tap.Slope
				}
				number, pixel, weight = number/d.Taps, pixel*size+tap.At, weight*tap.Weight
			}
			return pixel, weight
		}
		for number := range d.Corners() {
			for derived := -1; derived < d.Axes; derived++ {
				pixel, weight := corner(number, derived)
				if weight == 0 || (derived >= 0) != (d.Pass == op.GridPointGrad) {
					continue
				}
				for c := range d.Channels {
					plane := point/d.Points*d.Channels + c
					switch from, to := &x[plane*d.Pixels()+pixel], &y[plane*d.Points+point%d.Points]; d.Pass {
					case op.GridForward:
						*to += weight * *from
					case op.GridInputGrad:
						*from += weight * *to
					default:
						args[op.GridPointsGrad][(point+1)*d.Axes-1-derived] += weight * *from * *to
					}
				}
			}
		}
	}
}

func scatter(d op.Scatter, args [][]float64, _ []float64) error {
	data, indices, reader := args[op.GatherData], args[op.GatherIndex], d.Gather()
	counts := make([]float64, len(data))
	for i, update := range args[op.GatherOut] {
		index := int64(indices[i/d.Block%len(indices)])
		position, ok := reader.Resolve(index)
		if !ok {
			return &op.IndexError{Family: op.FamilyGather, Index: index, Length: int64(d.Length)}
		}
		to := (i/d.Block/d.Count*d.Length+position)*d.Block + i%d.Block
		if d.Combine == op.CombineMeanOfUpdates && counts[to] == 0 {
			data[to] = 0
		}
		old := data[to]
		data[to] = [...]float64{update, old + update, old * update, max(old, update), min(old, update), old + update, old + update}[d.Combine]
		counts[to]++
	}
	for i, count := range counts {
		if d.Combine == op.CombineMean {
			count++
		}
		if d.Combine >= op.CombineMean && count > 0 {
			data[i] = math.Floor(data[i] / count)
		}
	}
	return nil
}
