package integer

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/amx"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A tilePlan multiplies the unfolded windows by the filter on the matrix unit, which takes inputs of either sign and never saturates.
type tilePlan struct {
	op.IntegerConv
	// The packed filter has its tiles, and then the sum of each channel's weights.
	packed amx.Packed
	zeros  []int32 // as in totals, or nil
	shift  func(shifting)
	finish *Epilogue
}

func planAMX(m *host.Machine, d op.IntegerConv) (*backend.Plan, error) {
	if d.Groups != 1 {
		return nil, backend.Refuse("needs one group")
	}
	p := &tilePlan{IntegerConv: d, shift: chooseKernels(m.ISA).shift, finish: NewEpilogue(m.ISA, d, op.Int32)}
	windows := amx.Windows{Packer: amx.NewPacker(m.ISA, d.X), Window: d.Window, Operand: op.IntegerX, Channels: d.InChannels}
	x := amx.Product{
		Type: d.X, Batches: 1, M: d.N * d.Out[0] * d.Out[1], N: d.OutChannels, K: d.Taps() * d.InChannels, B: &p.packed,
		Totals: !d.IsCentred(), Finish: p.finishBlock, Result: amx.DenseResult(op.IntegerY, d.OutChannels, d.Y.Size()), ResultSize: d.Y.Size(),
	}
	if d.ReadsZero || d.XZero != 0 {
		x.Start, windows.Padding = p.startSums, func(call *backend.Call) byte { return byte(p.inputZero(call)) }
	}
	if x.A = windows.Source(); x.Totals {
		p.zeros = make([]int32, op.RoundUp(x.N, amx.Side))
		for channel := range x.N {
			p.zeros[channel] = int32(d.WZero(channel) - d.WCentre())
		}
	}
	p.packed = amx.Packed{Original: windows.Filter(op.IntegerW, 0, d.FilterStrides), Operand: op.IntegerW, N: x.N, K: x.K}
	p.packed.Original.Flips = d.W == op.Uint8
	planned, narrow := x.Plan(m), d.Size[1]*d.InChannels < amx.StepBytes // Such windows take longer to unfold than to multiply.
	return &backend.Plan{Packing: p.packing(m.ISA), Workspace: planned.Workspace(), Run: planned.Run, Reluctant: !x.Pays() || narrow}, nil
}

func (p *tilePlan) inputZero(call *backend.Call) int32 { return int32(zeroPoint(&p.IntegerConv, call)) }

func (p *tilePlan) weightSums(packed backend.Ptr) []int32 {
	return backend.Slice[int32](packed.Add(p.packed.Bytes()), p.OutChannels)
}

func (p *tilePlan) packing(isa host.ISA) *backend.Packing {
	packing, unit := p.packed.Packing(), amx.NewUnit(isa, op.Uint8)
	packTiles, steps := packing.Run, p.packed.Original.Steps(p.packed.K)
	packing.Bytes += 4 * op.RoundUp(p.OutChannels, amx.Side)
	packing.Format += " with sums of " + p.W.String()
	packing.Run = func(s backend.Stream, packed, original backend.Ptr) error {
		ones := make([]byte, steps*amx.StepBytes)
		fillWith(ones[:p.packed.K], 1)
		err := packTiles(s, packed, original)
		// Every row of this product is the same, and so is its place.
		unit.Multiply(&amx.Job{
			A: amx.InRows(backend.HostPtr(ones).Host(), 0), B: p.packed.Tiles(packed), To: amx.Sums{First: packed.Add(p.packed.Bytes()).Host()},
			Rows: 1, Columns: p.OutChannels, Steps: steps, Down: true,
		})
		return err
	}
	return packing
}

// startSums gives each channel the share of its sum that the input's zero point makes.
func (p *tilePlan) startSums(b amx.Block, start []int32) {
	zero := p.inputZero(b.Call)
	for i, sum := range p.weightSums(b.Call.Args[op.IntegerW])[b.Column:][:len(start)] {
		start[i] = -zero * sum
	}
}

func (p *tilePlan) finishBlock(b amx.Block) {
	if p.zeros != nil {
		zero := p.inputZero(b.Call) * int32(p.packed.K)
		for row := range b.Rows {
			totals := (*[2]int32)(b.Totals.From(row, 0).First) // Later blocks read the first again.
			totals[1] = totals[0] - zero
			p.shift(shifting{(*int32)(b.Sums.From(row, 0).First), &totals[1], &p.zeros[b.Column], 1, op.RoundUp(b.Columns, 8)})
		}
	}
	p.finish.Run(b.Call, Sums{At: b.Sums.First, RowBytes: b.Sums.Row, Pixel: b.Row, Pixels: b.Rows, Channel: b.Column, Channels: b.Columns})
}
