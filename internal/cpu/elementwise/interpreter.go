package elementwise

import (
	"sync"
	"unsafe"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// A number is a compute type.
type number interface {
	float32 | float64 | int64 | uint64
}

// chunk is how many elements the interpreter takes through each instruction.
const chunk = 256

// An interpreter runs a program one instruction at a time over chunks that stay in the cache.
type interpreter struct {
	spec    Spec
	slots   []int // the chunk of scratch memory that holds each instruction's value
	scratch sync.Pool
}

func newInterpreter(s *Spec) *interpreter {
	code := s.Program.Code
	lastUse := make([]int, len(code))
	for at, in := range code {
		for _, arg := range in.Args[:in.Op.Row().Arity] {
			lastUse[arg] = at
		}
	}
	for _, at := range s.Program.Outputs {
		lastUse[at] = len(code)
	}
	it := &interpreter{spec: *s, slots: make([]int, len(code))}
	var free []int
	count := 0
	for at, in := range code {
		for _, arg := range in.Args[:in.Op.Row().Arity] {
			if lastUse[arg] == at && !isUniform(code[arg]) {
				free, lastUse[arg] = append(free, it.slots[arg]), -1
			}
		}
		if len(free) == 0 || isUniform(in) {
			free, count = append(free, count), count+1
		}
		it.slots[at], free = free[len(free)-1], free[:len(free)-1]
	}
	it.scratch.New = func() any { return &make([]uint64, count*chunk)[0] }
	return it
}

// isUniform reports whether an instruction's slot is filled once for a whole block.
func isUniform(in expr.Instr) bool { return in.Op == expr.OpConst || in.Op == expr.OpScalar }

func (it *interpreter) run(b *Block) {
	scratch := it.scratch.Get().(*uint64)
	switch memory := unsafe.Pointer(scratch); it.spec.Compute {
	case op.Float32:
		interpret(it, b, (*[chunk]float32)(memory))
	case op.Float64:
		interpret(it, b, (*[chunk]float64)(memory))
	case op.Int64:
		interpret(it, b, (*[chunk]int64)(memory))
	default:
		interpret(it, b, (*[chunk]uint64)(memory))
	}
	it.scratch.Put(scratch)
}

// A window is the part of a block that one chunk holds.
type window struct{ row, col, rows, cols int }

func interpret[T number](it *interpreter, b *Block, scratch *[chunk]T) {
	s := &it.spec
	value := func(at, n int) []T {
		return (*[chunk]T)(unsafe.Add(unsafe.Pointer(scratch), uintptr(it.slots[at])*unsafe.Sizeof(*scratch)))[:n]
	}
	for at, in := range s.Program.Code {
		switch in.Op {
		case expr.OpConst:
			fill(value(at, min(chunk, b.Rows*b.Cols)), fromFloat[T](in.Value()))
		case expr.OpScalar:
			fill(value(at, min(chunk, b.Rows*b.Cols)), fromFloat[T](b.Scalars[in.Index]))
		}
	}
	step := max(chunk/b.Cols, 1)
	if s.carries(b) {
		step = 1
	}
	for row := 0; row < b.Rows; row += step {
		for col := 0; col < b.Cols; col += chunk {
			w := window{row, col, min(step, b.Rows-row), min(chunk, b.Cols-col)}
			n := w.rows * w.cols
			for at := range s.Program.Code {
				if in := &s.Program.Code[at]; in.Op == expr.OpInput {
					load(value(at, n), s.Types[in.Index], s.plane(b, in.Index), w)
				} else if !isUniform(*in) {
					apply(in.Op, value(at, n), value(in.Args[0], n), value(in.Args[1], n), value(in.Args[2], n))
				}
			}
			for i, at := range s.Program.Outputs {
				if i += s.Program.Inputs; s.Folds[i] == NoFold {
					store(value(at, n), s.Types[i], s.plane(b, i), w)
				} else {
					foldRows(value(at, n), s.Folds[i], fromFloat[T](s.Folds[i].Identity(s.Compute)), s.plane(b, i), w)
				}
			}
		}
	}
}

func fill[T number](values []T, v T) {
	for i := range values {
		values[i] = v
	}
}

func foldRows[T number](values []T, fold Fold, identity T, p plane, w window) {
	for row := range w.rows {
		result, x := (*T)(p.at(w.row+row, 0)), values[row*w.cols:][:w.cols]
		if w.col == 0 {
			*result = identity
		}
		best := *result
		switch fold {
		case FoldSum:
			best += sum(x)
		case FoldMax:
			for _, v := range x {
				best = max(best, v)
			}
		case FoldMin:
			for _, v := range x {
				best = min(best, v)
			}
		default:
			for _, v := range x {
				if v > best {
					best = v
				}
			}
		}
		*result = best
	}
}

func sum[T number](x []T) T {
	var a, b, c, d T
	for ; len(x) >= 4; x = x[4:] {
		a, b, c, d = a+x[0], b+x[1], c+x[2], d+x[3]
	}
	for _, v := range x {
		a += v
	}
	return (a + b) + (c + d)
}
