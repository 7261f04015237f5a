package ref

import "github.com/tenon/tenon/internal/op"

func init() {
	define(func(d op.Gather, args [][]float64, _ []float64) error { return gather(d, args) })
}

func gather(d op.Gather, args [][]float64) error {
	data, indices, out := args[op.GatherData], args[op.GatherIndex], args[op.GatherOut]
	if d.Backward && !d.Accumulate {
		clear(data)
	}
	for i := range d.Outer * d.Count {
		index := int64(indices[i%len(indices)])
		position, ok := d.Resolve(index)
		if !ok {
			return &op.IndexError{Family: op.FamilyGather, Index: index, Length: int64(d.Length)}
		}
		block := data[(i/d.Count*d.Length+position)*d.Block:]
		for j := range d.Block {
			if d.Backward {
				block[j] += out[i*d.Block+j]
			} else {
				out[i*d.Block+j] = block[j]
			}
		}
	}
	return nil
}
