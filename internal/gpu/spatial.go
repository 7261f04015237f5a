package gpu

import (
	"github.com/tenon/tenon/internal/op"
)

func init() {
	register(algorithm("direct", planPad))
	register(algorithm("direct", planResample))
	register(algorithm("direct", planGridSample))
	register(algorithm("sorted", planScatter))
}

const (
	spatialThreads = 256
	// spatialBatch is how many results share a thread's index arithmetic. The kernels call it BATCH.
	spatialBatch = 4
)

// widestWord returns the size of the widest word that runs of n elements are made of.
func widestWord(t op.DType, n int, misaligned op.OperandSet) int {
	if bytes := n * t.Size(); misaligned == 0 {
		return min(bytes&-bytes, op.VectorBytes)
	}
	return t.Size()
}

// padShape mirrors pad.cu's Shape.
type padShape struct {
	axes [op.MaxRank]struct {
		out                  extent
		in, before, reversed int
	}
	lanes, block          extent
	rank, mode, valueSize int
}

func planPad(b *builder, d op.Pad) error {
	// A last axis that stays as it is makes blocks, which move in wide words.
	block := 1
	if last := d.Axes[d.Rank-1]; d.Rank > 1 && last.IsCopy() {
		d.Rank, block = d.Rank-1, last.In
	}
	wordBytes := widestWord(d.Type, block, d.Misaligned&^(1<<op.PadValue))
	block = block * d.Type.Size() / wordBytes
	s, rows := padShape{block: newExtent(block), rank: d.Rank, mode: int(d.Mode), valueSize: d.Type.Size()}, 1
	for i, a := range d.Axes[:d.Rank] {
		axis := &s.axes[d.Rank-1-i]
		axis.out, axis.in, axis.before, axis.reversed = newExtent(a.Out), a.In, a.Before, int(cFlag(a.Reversed))
		rows *= a.Out
	}
	rows /= s.axes[0].out.size
	s.lanes = newExtent(op.CeilDiv(s.axes[0].out.size*block, spatialBatch))
	k := kernel{file: "pad.cu", name: "pad", defines: defines{"WORD_BYTES": wordBytes, "BATCH": spatialBatch}}
	b.launch(k, blocksOf(spatialThreads, rows*s.lanes.size), operand(op.PadX), operand(op.PadY), operandIf(d.HasValue, op.PadValue), s, rows)
	return nil
}

// resampleShape mirrors resample.cu's Shape.
type resampleShape struct {
	axes [2]struct {
		out          extent
		in, mostTaps int
	}
	vectors extent
	outer   int
}

func planResample(b *builder, d op.Resample) error {
	misaligned := d.Misaligned & (1<<op.ResampleX | 1<<op.ResampleY)
	s := resampleShape{outer: d.Outer}
	for i, a := range d.Axes {
		s.axes[i].out, s.axes[i].in, s.axes[i].mostTaps = newExtent(a.Out), a.In, a.MostTaps
	}
	k := kernel{file: "resample.cu", name: "resample", defines: defines{"BATCH": spatialBatch, "COPIES": d.Copies}}
	args := []any{operand(op.ResampleX), operand(op.ResampleY), operand(op.ResampleSources), operand(op.ResampleSources + 1)}
	if d.Copies {
		wordBytes := widestWord(d.Type, d.Inner, misaligned)
		k.name, k.defines["WORD_BYTES"], s.vectors = "resample_copies", wordBytes, newExtent(d.Inner*d.Type.Size()/wordBytes)
	} else {
		vec := vectorLength(d.Type, d.Inner, misaligned)
		k.defines["T"], k.defines["VEC"], s.vectors = d.Type, vec, newExtent(d.Inner/vec)
		args = append(args, operand(op.ResampleStarts), operand(op.ResampleStarts+1), operand(op.ResampleWeights), operand(op.ResampleWeights+1))
	}
	threads := op.CeilDiv(d.Outer, spatialBatch) * d.Axes[0].Out * d.Axes[1].Out * s.vectors.size
	b.launch(k, blocksOf(spatialThreads, threads), append(args, s)...)
	return nil
}

// gridShape mirrors grid_sample.cu's Shape.
type gridShape struct {
	points, pixels, channels, lanes     extent
	in                                  [op.MaxGridAxes]int
	n, mode, alignCorners, channelsLast int
}

func planGridSample(b *builder, d op.GridSample) error {
	const channelsPerThread = 8
	lanes := op.CeilDiv(d.Channels, channelsPerThread)
	if d.ChannelsLast { // Eight lanes or more keep a thread's neighbours on adjacent memory.
		lanes = min(op.RoundUp(lanes, 8), d.Channels)
	}
	s := gridShape{
		points: newExtent(d.Points), pixels: newExtent(d.Pixels()), channels: newExtent(d.Channels), lanes: newExtent(lanes),
		in: d.In, n: d.N, mode: int(d.Mode), alignCorners: int(cFlag(d.AlignCorners)), channelsLast: int(cFlag(d.ChannelsLast)),
	}
	// Each image has one more position than it has pixels, for the corners of weight 0.
	corners := op.Gather{IndexType: op.Int64, Outer: d.N, Length: d.Pixels() + 1, Count: d.Points * d.Corners(), MatchOuter: true}
	key := gatherKey(&corners)
	launch := func(name string, threads int, args ...any) {
		k := kernel{file: "grid_sample.cu", name: name, defines: defines{"T": d.Type, "AXES": d.Axes, "TAPS": d.Taps, "KEY": key}}
		b.launch(k, blocksOf(spatialThreads, threads), append(args, s)...)
	}
	x, points, y := operand(op.GridX), operand(op.GridPoints), operand(op.GridY)
	switch d.Pass {
	case op.GridForward:
		launch("grid_sample", d.N*d.Points*lanes, x, points, y)
	case op.GridPointGrad:
		launch("grid_point_grad", d.N*d.Points, x, points, y, operand(op.GridPointsGrad))
	default: // Sorted by pixel, the corners give each sum a fixed order.
		total := d.N * corners.Count
		pixels, weights := b.scratch(total*op.Int64.Size()), b.scratch(total*d.Type.Size())
		launch("grid_corners", d.N*d.Points, points, pixels, weights)
		entries, starts := b.sortEntries(&corners, pixels, key, d.N*corners.Length, total)
		launch("grid_input_grad", d.N*d.Pixels()*lanes, x, y, weights, entries, starts)
	}
	return nil
}

func planScatter(b *builder, d op.Scatter) error {
	reader := d.Gather()
	key, lists := gatherKey(&reader), 1
	if d.MatchOuter { // The lists are sorted as one.
		lists = d.Outer
	}
	rows, count, block := lists*d.Length, lists*d.Count, d.Block
	entries, starts := b.sortEntries(&reader, operand(op.GatherIndex), key, rows, count)
	k := kernel{file: "scatter.cu", name: "scatter", defines: defines{"KEY": key, "REPLACES": d.Combine == op.CombineReplace}}
	if d.Combine == op.CombineReplace {
		k.defines["WORD_BYTES"], block = gatherWords(&reader)
	} else {
		k.defines["T"] = d.Type
	}
	elements := d.Outer * d.Length * block
	b.launch(k, blocksOf(spatialThreads, elements), operand(op.GatherData), operand(op.GatherOut), entries, starts,
		newExtent(rows), newExtent(block), count, elements, int(d.Combine))
	return nil
}
