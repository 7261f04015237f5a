package gpu

import "github.com/tenon/tenon/internal/op"

func init() { register(algorithm("pairs", planRotary)) }

// rotaryRows mirrors rotary.cu's Rows.
type rotaryRows struct {
	shares                     extent
	axes                       [op.MaxRank]extent
	strides                    [op.RotaryY + 1]op.Dims
	rows, pairs                int
	rank, interleaved, inverse int
}

func planRotary(b *builder, d op.Rotary) error {
	const vector = 4
	r := rotaryRows{
		strides: d.Strides, rows: d.Rows(), pairs: d.Pairs, rank: d.Rank, interleaved: int(cFlag(d.Interleaved)), inverse: int(cFlag(d.Inverse)),
	}
	lengths, vec := d.Width|d.Pairs, vector
	for axis, size := range d.Shape[:d.Rank] {
		r.axes[axis] = newExtent(size)
		for _, strides := range d.Strides {
			lengths |= strides[axis]
		}
	}
	if lengths%vector != 0 || d.Misaligned != 0 {
		vec = 1
	}
	r.shares = newExtent((d.Width - d.Pairs) / vec)
	b.launch(kernel{"rotary.cu", "rotary", defines{"T": d.Type, "TABLE": d.TableType, "VEC": vec}}, blocksOf(256, r.rows*r.shares.size),
		operand(op.RotaryX), operand(op.RotaryCos), operand(op.RotarySin), operand(op.RotaryY), r)
	return nil
}
