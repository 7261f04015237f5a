package integer

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// An Epilogue makes a layer's results from its sums. It has kernels of its own for the programs that quantised networks
// use: a rounding to bytes, perhaps followed by any function of the byte, which is a table, or by a sum with other bytes.
type Epilogue struct {
	d        op.IntegerConv
	program  *elementwise.Kernel
	rounders []rounder // widest first; none if they cannot compute the program
}

// A rounder is a kernel with its constants.
type rounder struct {
	lanes  int
	kernel func(rounding) bool
	rule   roundingRule
}

// roundingKernels are those for one width of vector.
type roundingKernels struct {
	lanes                      int
	plain, sum, lookUp, divide func(rounding) bool
	plainTable                 bool // lookUp takes its table as it is.
}

// NewEpilogue returns the epilogue of a layer whose sums are Int32 or Float32.
func NewEpilogue(isa host.ISA, d op.IntegerConv, sums op.DType) *Epilogue {
	spec := elementwise.Spec{Program: d.Program(), Compute: op.Float32}
	copy(spec.Types[:], []op.DType{sums, op.Float32, d.Bias, d.Other, d.Y})
	copy(spec.Cols[:], []int{1, d.ScaleStride, 1, 1, 1})
	e, sets := &Epilogue{d: d, program: elementwise.Compile(isa, spec)}, chooseRounders(isa)
	if len(sets) == 0 || d.Finish == nil || d.Y == op.Float32 || d.Other == op.Float32 || d.OutChannels%sets[len(sets)-1].lanes != 0 {
		return e
	}
	rule, ok := findRule(isa, &d)
	if !ok {
		return e
	}
	rule.floatSums, rule.oneScale, rule.floatBias, rule.signedOthers = sums == op.Float32, d.ScaleStride == 0, d.Bias == op.Float32, d.Other == op.Int8
	for _, set := range sets {
		r := rounder{set.lanes, set.plain, rule}
		if rule.theirs != 0 {
			r.kernel = set.sum
		} else if rule.table != nil {
			if r.kernel = set.lookUp; !set.plainTable {
				r.rule.table = arrangeTable(rule.table)
			}
		}
		e.rounders = append(e.rounders, r)
	}
	return e
}

// findRule reports false unless a rule computes what the layer's program does.
func findRule(isa host.ISA, d *op.IntegerConv) (rule roundingRule, ok bool) {
	last := findRounded(d.Finish, d.Finish.Outputs[0])
	if last != nil {
		rule.factor, rule.own, rule.shift = float32(last.weights[0]), 1, float32(last.constant)
		ok = last.onlyScales() || float32(last.weights[1]) != 0
	} else if first, rest := afterFirstByte(d.Finish); first == nil {
		return rule, false
	} else if rule.factor = float32(first.weights[0]); !rest.Reads(1) {
		last, rule.table, ok = first, tabulate(isa, rest, first.low+first.zero, d.Y), true
	} else if last = findRounded(rest, rest.Outputs[0]); last != nil {
		rule.roundsTwice, rule.innerLow, rule.innerHigh = true, float32(first.low), float32(first.high)
		rule.own, rule.shift, ok = float32(last.weights[0]), float32(last.constant+last.weights[0]*first.zero), float32(last.weights[1]) != 0
	}
	if ok {
		rule.theirs = float32(last.weights[1])
		rule.setRange(last.low, last.high, last.low+last.zero)
	}
	return rule, ok
}

// setRange takes the bounds of the rounded value, and the code of the lower one.
func (r *roundingRule) setRange(low, high, lowCode float64) {
	r.low, r.high, r.offset = uint32(uint16(int(low)))*0x00010001, float32(high), uint32(uint8(int(lowCode)))*0x01010101
}

// tabulate runs a program on 256 whole numbers in turn.
func tabulate(isa host.ISA, p *expr.Program, first float64, result op.DType) *[256]byte {
	var inputs [256]float32
	for i := range inputs {
		inputs[i] = float32(first) + float32(i)
	}
	table, spec, b := new([256]byte), elementwise.Spec{Program: p, Compute: op.Float32}, elementwise.Block{Rows: 1, Cols: len(inputs)}
	spec.Types[0], spec.Cols[0], b.Ptr[0] = op.Float32, 1, unsafe.Pointer(&inputs)
	spec.Types[p.Inputs], spec.Cols[p.Inputs], b.Ptr[p.Inputs] = result, 1, unsafe.Pointer(table)
	elementwise.Compile(isa, spec).Run(&b)
	return table
}

// arrangeTable replaces each row of 16 entries by its XOR with the row before it, in each half of a table.
func arrangeTable(table *[256]byte) *[256]byte {
	arranged := *table
	for i := range arranged {
		if i%128 >= 16 {
			arranged[i] ^= table[i-16]
		}
	}
	return &arranged
}

// Sums is a block of a layer's sums: some adjacent pixels by some adjacent channels.
// The first channel is a multiple of 8, and so is their number, unless they end with the layer's last.
type Sums struct {
	At                unsafe.Pointer
	RowBytes          int // from one pixel to the next
	Pixel, Pixels     int // The first counts through all the images.
	Channel, Channels int
}

// Run writes the results of a block.
func (e *Epilogue) Run(call *backend.Call, s Sums) {
	d := &e.d
	for s.Channels > 0 {
		element := s.Pixel*d.OutChannels + s.Channel
		args := rounding{
			sums: s.At, sumRow: s.RowBytes, y: call.Args[op.IntegerY].Add(element * d.Y.Size()).Host(), yRow: d.OutChannels * d.Y.Size(),
			pixels: s.Pixels, channels: s.Channels, scale: call.Args[op.IntegerScale].Add(4 * s.Channel * d.ScaleStride).Host(),
		}
		if d.Bias != op.Invalid {
			args.bias = call.Args[op.IntegerBias].Add(4 * s.Channel).Host()
		}
		if d.Other != op.Invalid {
			args.other = call.Args[op.IntegerOther].Add(element * d.Other.Size()).Host()
		}
		if !e.round(&args) {
			e.runProgram(&args, call.Scalars)
		}
		s.At, s.Channel, s.Channels = unsafe.Add(s.At, 4*args.channels), s.Channel+args.channels, s.Channels-args.channels
	}
}

// round cuts the block down to the channels that one kernel takes, and reports whether that has finished them.
func (e *Epilogue) round(args *rounding) bool {
	for i := range e.rounders {
		if r := &e.rounders[i]; args.channels >= r.lanes {
			args.channels, args.roundingRule = min(args.channels&-r.lanes, roundedChannels), r.rule
			return r.kernel(*args)
		}
	}
	return false
}

func (e *Epilogue) runProgram(args *rounding, scalars []float64) {
	b := elementwise.Block{Rows: args.pixels, Cols: args.channels, Scalars: scalars}
	b.Ptr[0], b.Ptr[1], b.Ptr[2], b.Ptr[3], b.Ptr[4] = args.sums, args.scale, args.bias, args.other, args.y
	b.RowBytes[0], b.RowBytes[4] = args.sumRow, args.yRow
	if e.d.Other != op.Invalid {
		b.RowBytes[3] = e.d.OutChannels * e.d.Other.Size()
	}
	e.program.Run(&b)
}
