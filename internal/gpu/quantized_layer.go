package gpu

import "github.com/tenon/tenon/internal/op"

func init() {
	register(algorithm("blocks", planRecoding))
	register(algorithm("images", planQuantizedLayer))
}

// recodingProblem mirrors quantized_recode.cuh's Recoding.
type recodingProblem struct {
	axes                 [2]windowAxis
	blocks               extent
	channels, imageItems int
	flip, lift           uint32
}

func newRecodingProblem(d op.Recoding) recodingProblem {
	blocks := channelBlocks(d.Channels)
	lift, flip := asUnsigned(d.Code, 0)
	return recodingProblem{windowAxes(&d.Window), newExtent(blocks), d.Channels, blocks * d.Out[0] * d.Out[1], flip, lift}
}

func planRecoding(b *builder, d op.Recoding) error {
	k, problem := kernel{"quantized_recode.cu", "to_floats", defines{"CODE_BITS": codeBits(d.Code)}}, newRecodingProblem(d)
	if d.ToCodes {
		k.name = "to_codes"
	}
	items := d.N * problem.imageItems
	b.launch(k, blocksOf(256, items), operand(op.RecodingFloats), operand(op.RecodingCodes), scalar{0, op.Float32}, scalar{1, op.Float32}, problem, items)
	return nil
}

func planQuantizedLayer(b *builder, d op.QuantizedLayer) error {
	const fewestWarps, mostWarps, residentWarps = 4, 16, 24
	conv, m := &d.Conv, quantizedMMA{slices: 1, runs: 2}
	if err := tileRefusal(conv); err != nil {
		return err
	}
	filter := newTileFilter(conv, mmaBytes, 16*m.slices)
	var after recodingProblem
	if d.Dequantizes() {
		after = newRecodingProblem(d.After())
	}
	// An image gets a warp for each tile, as long as all the images can run at once.
	tiles := op.CeilDiv(imageRuns(conv), m.runs) * filter.tiles()
	threads := 32 * max(min(tiles, mostWarps, residentWarps/op.CeilDiv(conv.N, b.Multiprocessors)), fewestWarps)
	b.launch(kernel{"quantized_layer.cu", "quantized_layer", m.defines(b, conv)}, blocksOf(threads, threads*conv.N),
		quantizedArguments(conv, filter.pack(b, conv), newQuantizedMMAProblem(conv, filter),
			operandIf(d.Quantizes, op.LayerInput), scalar{1, op.Float32}, scalar{2, op.Float32}, newRecodingProblem(d.Before()),
			operandIf(d.Dequantizes(), op.LayerOutput), operandIf(d.Flattens, op.LayerDenseOutput), scalar{3, op.Float32}, scalar{4, op.Float32}, after)...)
	return nil
}
