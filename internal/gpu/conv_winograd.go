package gpu

import (
	"fmt"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// The sizes of conv_winograd.cu.
const (
	winogradThreads = 128
	winogradWarp    = 32
	winogradSide    = 4
	winogradTaps    = 3
	winogradPlanes  = 36
)

// A winogradCut mirrors conv_winograd.cu's Cut.
type winogradCut struct {
	cells, pieces           [2]divisor
	inputWarps, outputWarps divisor
	first, count, depth     uint32
}

// planWinogradConv transforms some cells at a time, and has cuBLASLt multiply their planes.
func planWinogradConv(b *builder, d op.Conv) error {
	const mostScratch, mostFilter = 256 << 20, 1 << 30
	switch {
	case d.Type != op.Float32 || d.Pass == op.ConvFilterGrad:
		return backend.Refuse("needs float32, and has no filter gradient")
	case d.Groups != 1 || d.Stride != [2]int{1, 1} || d.Dilation != [2]int{1, 1} || min(d.Size[0], d.Size[1]) < winogradTaps:
		return backend.Refuse("needs a filter of 3×3 or more, with no stride, dilation or groups")
	case d.Compact:
		return backend.Refuse("would go beyond the device's limit for Winograd's filters")
	}
	if err := needWalk(&d); err != nil {
		return err
	}
	p := convPhases(&d, d.FilterStrides)[0].ascending()
	var cut winogradCut
	cells, depth, outputs := d.N, int(p.groupSource.value), int(p.groupResult.value)
	for i, a := range p.axes {
		cut.cells[i], cut.pieces[i] = newDivisor(op.CeilDiv(int(a.positions.value), winogradSide)), newDivisor(op.CeilDiv(d.Size[i], winogradTaps))
		cells, depth = cells*int(cut.cells[i].value), depth*int(cut.pieces[i].value)
	}
	bytes := func(plane int) int { return winogradPlanes * plane * d.Type.Size() }
	if bytes(depth*outputs) > mostFilter {
		return backend.Refuse("needs a filter whose planes take at most %s", backend.FormatBytes(mostFilter))
	}
	const worthwhile = 0.85 // of the direct time, for the loss of accuracy
	b.reluctant = d.TF32 || winogradTime(cells, depth, outputs) > worthwhile*b.chooseCut(&d, &p, gemmCosts(d.Type, gemmVector(&d))).time

	ds := convDefines(&d)
	ds["RAGGED"] = d.Size[0]%winogradTaps != 0 || d.Size[1]%winogradTaps != 0
	stage := func(name string) kernel { return kernel{"conv_winograd.cu", "winograd_" + name, ds} }
	// Spoiled cells need the plain filter. A constant one is kept after its planes, with the result's channels adjacent.
	plain, filterBytes := view{Layout: d.WLayout(), at: operand(op.ConvW)}, bytes(depth*outputs)
	plainStart := op.RoundUp(filterBytes, op.VectorBytes)
	if d.ConstFilter {
		plain.at, plain.Strides[d.Pass], plain.Strides[1-d.Pass] = plain.at.plus(plainStart), 1, outputs
		plain.Strides[3] = d.InChannels * d.OutChannels
		plain.Strides[2] = d.Size[1] * plain.Strides[3]
		filterBytes = plainStart + plain.Bytes()
	}
	weights := b.prepareFilter(&d, fmt.Sprint("winograd, pass ", d.Pass), filterBytes, func(b *builder, to, from ref) {
		b.launch(stage("filter"), blocksOf(winogradThreads, depth*outputs), from.plus(p.filterStart*d.Type.Size()), to,
			p.convWalk, cut, depth*outputs, d.FilterStrides[d.Pass], d.FilterStrides[1-d.Pass])
		if d.ConstFilter {
			b.copyView(view{Layout: plain.Layout, at: to.plus(plainStart)}, view{d.WLayout(), from, d.Misaligned.Has(op.ConvW)})
		}
	})
	if b.packing != nil {
		b.packing.Enlarges = true
	}
	direct := convPhases(&d, [4]int(plain.Strides[:4]))[0].ascending()
	plain.at = plain.at.plus(direct.filterStart * d.Type.Size())

	inputLanes, outputLanes := op.RoundUp(depth, winogradWarp), op.RoundUp(outputs, winogradWarp)
	cut.inputWarps, cut.outputWarps, cut.depth = newDivisor(inputLanes/winogradWarp), newDivisor(outputLanes/winogradWarp), uint32(depth)
	step := op.CeilDiv(cells, op.CeilDiv(bytes(cells*(depth+outputs)), mostScratch))
	inputs, sums := b.scratch(bytes(step*depth)), b.scratch(bytes(step*outputs))
	windowPeaks := b.scratch(step * inputLanes / winogradWarp * winogradSide * winogradSide * d.Type.Size())
	for first := 0; first < cells; first += step {
		count, top := min(step, cells-first), b.scratchTop
		cut.first, cut.count = uint32(first), uint32(count)
		b.launch(stage("input"), blocksOf(winogradThreads, count*inputLanes), operand(convSource(&d)), inputs, windowPeaks, p.convWalk, cut)
		if err := (ltChoice{}).plan(b, planeProducts(count, outputs, depth, inputs, weights, sums)); err != nil {
			return err
		}
		b.launch(stage("output"), blocksOf(winogradThreads, count*outputLanes),
			convArguments(&d, plain.at, 0, sums, windowPeaks, direct.convWalk, cut, plain.Strides[d.Pass], plain.Strides[1-d.Pass])...)
		b.releaseTo(top)
	}
	b.passes = 0
	return nil
}

// planeProducts never allows TF32, whose error the transforms would magnify.
func planeProducts(m, n, k int, inputs, weights, sums ref) product {
	p := product{MatMul: op.MatMul{
		M: m, N: n, K: k, BatchRank: 1, Batch: op.Dims{winogradPlanes},
		A: op.RowMajor(op.Float32, k), B: op.ColMajor(op.Float32, k), C: op.RowMajor(op.Float32, n),
	}}
	p.A.Batch[0], p.B.Batch[0], p.C.Batch[0] = m*k, k*n, m*n
	p.refs[op.MatMulA], p.refs[op.MatMulB], p.refs[op.MatMulC] = inputs, weights, sums
	p.Normalize()
	return p
}

// winogradTime predicts microseconds, as a tileCost does.
func winogradTime(cells, depth, outputs int) float64 {
	const launches, perProduct, perTransform, perWeight = 7, 0.04e-6, 2.8e-6, 2e-6
	products := float64(op.RoundUp(cells, 32)) * float64(op.RoundUp(outputs, 32)*depth)
	return launches + winogradPlanes*(perProduct*products+perTransform*float64(cells*(depth+outputs))+perWeight*float64(depth*outputs))
}
