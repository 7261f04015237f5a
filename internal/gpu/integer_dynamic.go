package gpu

import "github.com/tenon/tenon/internal/op"

func init() { register(algorithm("ranges", planDynamicQuantize)) }

func planDynamicQuantize(b *builder, d op.DynamicQuantize) error {
	const threads, residentBlocks, rangeBytes = 256, 6, 8
	blocks := min(op.CeilDiv(d.Len, 4*threads), residentBlocks*b.Multiprocessors)
	ds := defines{
		"COMPUTE": op.Float32, "PARAMETERS": programCode(op.DynamicParameters, op.Float32, false), "ROUNDING": programCode(op.DynamicRounding, op.Float32, false),
	}
	g, x, ranges := blocksOf(threads, threads*blocks), operand(op.DynamicX), b.scratch(rangeBytes*blocks)
	b.launch(kernel{"integer_dynamic.cu", "measure_range", ds}, g, x, d.Len, ranges)
	b.launch(kernel{"integer_dynamic.cu", "round_to_range", ds}, g, x, d.Len, ranges, operand(op.DynamicCodes), operand(op.DynamicScale), operand(op.DynamicZero))
	return nil
}
