package elementwise

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/jit"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/vector"
)

var lanes = map[op.DType]vector.Lane{op.Float32: vector.Float32, op.Float64: vector.Float64, op.Int64: vector.Int64, op.Uint64: vector.Uint64}

// lower writes a spec as vector instructions. Its strided operands become dense.
func lower(isa host.ISA, s *Spec) *jit.Loop {
	l := jit.NewLoop(isa, lanes[s.Compute])
	for i := range s.operands() {
		single := i < s.Program.Inputs && s.Cols[i] == 0 && s.Types[i] != op.Bit || s.Folds[i] != NoFold
		l.Operands[i] = jit.Operand{Type: s.Types[i], Single: single, Prefetch: s.Prefetch.Has(i)}
		if s.ReadAhead > 0 && i < s.Program.Inputs && s.Program.Reads(i) && s.Cols[i] == 1 && s.Types[i] != op.Bit {
			l.Operands[i].Prefetch, l.Operands[i].Ahead = true, s.ReadAhead
		}
		if s.WriteAhead > 0 && i >= s.Program.Inputs && s.Cols[i] == 1 && s.Types[i] != op.Bit {
			l.Operands[i].Prefetch, l.Operands[i].ForWriting, l.Operands[i].Ahead = true, true, s.WriteAhead
		}
	}
	constant := func(v float64) vector.Value {
		if s.Compute.IsFloat() {
			return l.Const(v)
		}
		return l.Bits(integerBits(s.Compute, v))
	}
	values := make([]vector.Value, len(s.Program.Code))
	for at, in := range s.Program.Code {
		switch in.Op {
		case expr.OpInput:
			values[at] = l.Emit(vector.Input, uint64(in.Index))
			if t := s.Types[in.Index]; t == op.Uint8 && s.Compute.IsFloat() {
				l.AssumeInteger(values[at], 0, math.MaxUint8)
			} else if t == op.Int8 && s.Compute.IsFloat() {
				l.AssumeInteger(values[at], math.MinInt8, math.MaxInt8)
			}
		case expr.OpScalar:
			values[at] = l.Emit(vector.Scalar, uint64(in.Index))
		case expr.OpConst:
			values[at] = constant(in.Value())
		default:
			values[at] = in.Op.Row().CPU(l.Builder, values[in.Args[0]], values[in.Args[1]], values[in.Args[2]])
		}
	}
	for i, at := range s.Program.Outputs {
		out := jit.Output{Operand: s.Program.Inputs + i}
		if fold := s.Folds[out.Operand]; fold == NoFold {
			out.Value = storable(l.Builder, values[at], s.Types[out.Operand])
		} else {
			out.Value = l.Emit(vector.Within, uint64(i), values[at], constant(fold.Identity(s.Compute)))
			out.Fold = &jit.Fold{Op: foldOps[fold], NaNWins: s.Compute.IsFloat() && (fold == FoldMax || fold == FoldMin)}
		}
		l.Outputs = append(l.Outputs, out)
	}
	return l
}

var foldOps = [...]vector.Op{FoldSum: vector.Add, FoldMax: vector.Max, FoldMin: vector.Min, FoldMaxNumber: vector.Max}

// integerBits converts to Int64 or Uint64.
func integerBits(t op.DType, v float64) (bits uint64) {
	t.Store(unsafe.Pointer(&bits), v)
	return bits
}

// storable does the part of a conversion that jit leaves to its caller.
func storable(b *vector.Builder, v vector.Value, t op.DType) vector.Value {
	switch {
	case t == op.Bool:
		return b.Compare(v, vector.NotEqual, b.Const(0))
	case t == op.BFloat16:
		return roundToBFloat16(b, v)
	case t == op.Bit || t.IsFloat() || !b.Lane.IsFloat() || b.FitsInt32(v):
		return v
	default:
		return wrapToInt32(b, v)
	}
}

// roundToBFloat16 is op.ToBFloat16.
func roundToBFloat16(b *vector.Builder, v vector.Value) vector.Value {
	odd := b.Do(vector.And, b.Emit(vector.ShiftRight, 16, v), b.Bits(1))
	rounded := b.Do(vector.AddBits, b.Do(vector.AddBits, v, b.Bits(0x7fff)), odd)
	return b.Emit(vector.ShiftRight, 16, b.If(v, vector.NotEqual, v, b.Do(vector.Or, v, b.Bits(0x40<<16)), rounded))
}

// wrapToInt32 is the number with the low 32 bits of op.Truncate(v). Each step is exact.
func wrapToInt32(b *vector.Builder, v vector.Value) vector.Value {
	low := b.Do(vector.Trunc, v)
	for _, unit := range []float64{1 << 32, 1 << 31} {
		low = b.Do(vector.MulAdd, b.Do(vector.Trunc, b.Do(vector.Mul, low, b.Const(1/unit))), b.Const(-(1 << 32)), low)
	}
	low = b.If(low, vector.Less, b.Const(1<<31), low, b.Const(-(1 << 31))) // −2³¹ has just become 2³¹, which does not fit.
	saturated := b.If(b.Const(0), vector.Less, v, b.Const(-1), b.Const(0))
	return b.If(b.Abs(v), vector.Less, b.Const(math.MaxInt64), low, saturated)
}
