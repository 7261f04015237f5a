package elementwise

import (
	"errors"
	"sync"
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/jit"
	"github.com/tenon/tenon/internal/op"
)

const (
	// callWork bounds elements times instructions in one call, which cannot be preempted.
	callWork = 4 << 20
	// A strided operand goes through a dense buffer, a piece at a time.
	stagedElements = 4096
	stagedCols     = 128
	stagedBytes    = stagedElements * 8

	mostIntegerScalars = 16
)

// A native runs a spec as machine code.
type native struct {
	spec         Spec
	isa          host.ISA
	code         *jit.Func
	callElements int
	folds        bool
	staged       []int // operands
	buffers      sync.Pool
}

func newNative(isa host.ISA, s Spec) (*native, error) {
	if isa == host.Generic {
		return nil, errors.New("needs vector instructions")
	}
	if s.keepsBits() && s.Types[0].Size() >= 4 { // Loading and storing a float changes no bit.
		s.Compute = map[int]op.DType{4: op.Float32, 8: op.Float64}[s.Types[0].Size()]
		s.Types[0], s.Types[1] = s.Compute, s.Compute
	}
	n := &native{spec: s, isa: isa, folds: s.Folds != [op.MaxOperands]Fold{}}
	for i, t := range s.Types {
		dense := s.Cols[i] == 1 || s.Cols[i] == 0 && i < s.Program.Inputs
		if !dense && t != op.Invalid && t != op.Bit && s.Folds[i] == NoFold {
			n.staged = append(n.staged, i)
		}
	}
	switch {
	case n.folds && n.staged != nil:
		return nil, errors.New("folds only dense rows")
	case !s.Compute.IsFloat() && s.Program.Scalars > mostIntegerScalars:
		return nil, errors.New("needs fewer scalars")
	}
	n.buffers.New = func() any { return &make([]uint64, len(n.staged)*stagedElements)[0] }
	loop := lower(isa, &s)
	loop.Streaming = s.Streaming && n.staged == nil
	n.callElements = op.RoundUp(callWork/(len(loop.Code)+32), stagedElements)
	var err error
	n.code, err = jit.Compile(isa, loop)
	return n, err
}

func (n *native) run(b *Block) {
	if scalars := n.spec.Program.Scalars; scalars > 0 && !n.spec.Compute.IsFloat() {
		var integers [mostIntegerScalars]uint64
		for i := range scalars {
			integers[i] = integerBits(n.spec.Compute, b.Scalars[i])
		}
		n.runPieces(b, unsafe.Pointer(&integers))
		return
	}
	scalars := unsafe.Pointer(unsafe.SliceData(b.Scalars[:n.spec.Program.Scalars:len(b.Scalars)]))
	if n.staged == nil && b.Rows*b.Cols <= n.callElements {
		n.code.Run(b, scalars)
	} else {
		n.runPieces(b, scalars)
	}
}

func (n *native) runPieces(b *Block, scalars unsafe.Pointer) {
	s := &n.spec
	cols, elements := min(b.Cols, n.callElements), n.callElements
	var buffers *uint64
	if n.folds {
		cols = b.Cols
	} else if n.staged != nil {
		cols, elements = min(b.Cols, max(stagedCols, stagedElements/b.Rows&^63)), stagedElements
		buffers = n.buffers.Get().(*uint64)
		defer n.buffers.Put(buffers)
	}
	rows := max(elements/cols, 1)
	if n.staged != nil && s.carries(b) {
		rows = 1
	}
	piece := Block{RowBytes: b.RowBytes}
	for row := 0; row < b.Rows; row += rows {
		for col := 0; col < b.Cols; col += cols {
			piece.Rows, piece.Cols = min(rows, b.Rows-row), min(cols, b.Cols-col)
			for i, t := range s.Types[:s.operands()] {
				if t == op.Bit {
					piece.Ptr[i] = unsafe.Add(b.Ptr[i], row*b.RowBytes[i]+col/8)
				} else if t != op.Invalid {
					piece.Ptr[i] = s.plane(b, i).at(row, col)
				}
			}
			for slot, i := range n.staged {
				size := s.Types[i].Size()
				piece.Ptr[i], piece.RowBytes[i] = unsafe.Add(unsafe.Pointer(buffers), slot*stagedBytes), cols*size
				if i < s.Program.Inputs {
					move(n.isa, size, piece.Rows, piece.Cols, plane{piece.Ptr[i], cols * size, size}, s.plane(b, i).from(row, col))
				}
			}
			n.code.Run(&piece, scalars)
			for _, i := range n.staged {
				if size := s.Types[i].Size(); i >= s.Program.Inputs {
					move(n.isa, size, piece.Rows, piece.Cols, s.plane(b, i).from(row, col), plane{piece.Ptr[i], cols * size, size})
				}
			}
		}
	}
}
