package dist

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/dist/collective"
)

// A Reduction says how the ranks' values are combined. It takes the float types, Int32 and Int64.
// MPI sums the half types in float32, and NCCL in their own.
type Reduction int

// The reductions. Mean takes only floats. A NaN on any rank gives a NaN.
const (
	Sum  = Reduction(collective.Sum)
	Mean = Reduction(collective.Mean)
	Min  = Reduction(collective.Min)
	Max  = Reduction(collective.Max)
)

func (r Reduction) String() string {
	if r < Sum || r > Max {
		return fmt.Sprintf("Reduction(%d)", int(r))
	}
	return [...]string{Sum: "Sum", Mean: "Mean", Min: "Min", Max: "Max"}[r]
}

// AllReduce returns the reduction of x over all ranks, element by element, as a new tensor that is the same on each.
//
// Like the other collectives, it takes any view, needs the same type and shape on every rank, and can be captured. It has
// no derivative. It runs on the scope's second stream, beside later operators until one uses the result; see [tenon.Scope.Fork].
func (w *World) AllReduce(s *tenon.Scope, x *tenon.Tensor, r Reduction) *tenon.Tensor {
	return apply(s, "AllReduce", x, func(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor {
		return w.reduce(s, "AllReduce", collective.AllReduce, x, r)
	})
}

// ReduceScatter cuts the result of [World.AllReduce] into equal parts along the first axis, one for each rank in order, and returns this rank's.
func (w *World) ReduceScatter(s *tenon.Scope, x *tenon.Tensor, r Reduction) *tenon.Tensor {
	return apply(s, "ReduceScatter", x, func(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor {
		if x.Rank() == 0 || x.Dim(0)%w.Size() != 0 {
			fail("ReduceScatter", tenon.ErrShape, "the first axis of %v does not divide among %d ranks", x, w.Size())
		}
		return s.Clone(w.ownPart(s, w.reduce(s, "ReduceScatter", collective.ReduceScatter, x, r)))
	})
}

// AllGather returns every rank's x, in order, joined along the first axis. Scalars give a vector.
func (w *World) AllGather(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor {
	return apply(s, "AllGather", x, func(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor {
		shape := []int{w.Size()}
		if x.Rank() > 0 {
			shape = x.Shape()
			shape[0] *= w.Size()
		}
		all := s.Zeros(x.Type(), shape...)
		s.Copy(w.ownPart(s, all), x)
		w.start(s, "AllGather", withData(collective.Call{Kind: collective.AllGather}, fmt.Sprintf("AllGather(%v)", x), "", all), all)
		return all
	})
}

// Broadcast returns a copy of the x of the rank root. The other ranks' x gives only the type and the shape.
func (w *World) Broadcast(s *tenon.Scope, x *tenon.Tensor, root int) *tenon.Tensor {
	return apply(s, "Broadcast", x, func(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor {
		if root < 0 || root >= w.Size() {
			fail("Broadcast", tenon.ErrArgument, "the root must be a rank from 0 to %d, not %d", w.Size()-1, root)
		}
		y := denseCopy(s, x)
		w.broadcast(s, fmt.Sprintf("Broadcast(%v)", x), root, y)
		return y
	})
}

// Barrier returns once all ranks have called it and their devices have done their earlier work.
// In a graph, it is the work after it that waits.
func (w *World) Barrier(s *tenon.Scope) {
	w.meet(s, "Barrier", "Barrier")
	if s.Join(); !s.Capturing() {
		s.Wait()
	}
}

// apply runs a collective as an operator without a derivative, in a scope of its own.
func apply(s *tenon.Scope, name string, x *tenon.Tensor, fn func(*tenon.Scope, *tenon.Tensor) *tenon.Tensor) *tenon.Tensor {
	forward := func(s *tenon.Scope, inputs []*tenon.Tensor) []*tenon.Tensor { return []*tenon.Tensor{fn(s, inputs[0])} }
	return s.Apply(tenon.Operator{Name: "dist." + name, Forward: forward}, x)[0]
}

func denseCopy(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor {
	y := s.Empty(x.Type(), x.Shape()...)
	s.Copy(y, x)
	return y
}

// ownPart returns this rank's share of a tensor's first axis.
func (w *World) ownPart(s *tenon.Scope, whole *tenon.Tensor) *tenon.Tensor {
	rows := whole.Dim(0) / w.Size()
	return s.Slice(whole, 0, w.Rank()*rows, (w.Rank()+1)*rows)
}

// reduce returns a tensor of x's shape, in which all the elements, or this rank's part, are reduced.
func (w *World) reduce(s *tenon.Scope, name string, kind collective.Kind, x *tenon.Tensor, r Reduction) *tenon.Tensor {
	isFloat := x.Type().IsFloat()
	switch {
	case r < Sum || r > Max:
		fail(name, tenon.ErrArgument, "the reduction must be Sum, Mean, Min or Max, not %v", r)
	case !isFloat && r == Mean:
		fail(name, tenon.ErrType, "Mean takes a float type, not %v; use Cast", x.Type())
	case !isFloat && x.Type() != tenon.Int32 && x.Type() != tenon.Int64:
		fail(name, tenon.ErrType, "%v takes a float type, int32 or int64, not %v; use Cast", r, x.Type())
	}
	run := func(y *tenon.Tensor, r Reduction) *tenon.Tensor {
		call := collective.Call{Kind: kind, Reduction: collective.Reduction(r)}
		w.start(s, fmt.Sprintf("%s(%v)", name, r), withData(call, fmt.Sprintf("%s(%v, %v)", name, x, r), "", y), y)
		return y
	}
	y := run(denseCopy(s, x), r)
	if !isFloat || r == Sum || r == Mean {
		return y
	}
	// The libraries' minima and maxima may drop a NaN, and on some ranks only.
	numbers := run(denseCopy(s, s.Cast(s.Equal(x, x), tenon.Int32)), Min)
	return s.Where(s.Cast(numbers, tenon.Bool), y, s.Full(x.Type(), math.NaN()))
}

// broadcast overwrites contiguous tensors with those of the rank root.
func (w *World) broadcast(s *tenon.Scope, text string, root int, tensors ...*tenon.Tensor) {
	call := collective.Call{Kind: collective.Broadcast, Root: root}
	for some := range slices.Chunk(tensors, mostTensors) {
		w.start(s, fmt.Sprintf("Broadcast(from %d)", root), withData(call, fmt.Sprintf("%s from rank %d", text, root), "", some...), some...)
	}
}

// firstText returns the text of the first rank that has one, cut to about a thousand bytes, and that rank, or −1.
func (w *World) firstText(s *tenon.Scope, own string) (text string, rank int) {
	const room = 1 << 10
	padded := make([]byte, room)
	copy(padded, own)
	var all []byte
	s.Infer(func(s *tenon.Scope) { all = tenon.ToSlice[uint8](s, w.AllGather(s, tenon.FromSlice(s, padded))) })
	for rank := range w.Size() {
		if text := bytes.TrimRight(all[rank*room:][:room], "\x00"); len(text) > 0 {
			return strings.ToValidUTF8(string(text), ""), rank
		}
	}
	return "", -1
}

// shareError returns this rank's error if it has one, and otherwise that of the first rank that does.
func (w *World) shareError(s *tenon.Scope, own error) error {
	message := ""
	if own != nil {
		message = own.Error()
	}
	if text, rank := w.firstText(s, message); own == nil && rank >= 0 {
		return fmt.Errorf("dist: %w: rank %d: %s", ErrPeer, rank, text)
	}
	return own
}

// compareLines returns an error on every rank if the lines of any differ from those of rank 0.
func (w *World) compareLines(s *tenon.Scope, lines []string) error {
	own, difference := []byte(strings.Join(lines, "\n")+"\n"), ""
	s.Infer(func(s *tenon.Scope) {
		text := make([]byte, int(s.Item(w.Broadcast(s, s.Full(tenon.Int64, float64(len(own))), 0))))
		copy(text, own)
		first := strings.Split(string(tenon.ToSlice[uint8](s, w.Broadcast(s, tenon.FromSlice(s, text), 0))), "\n")
		for i, line := range strings.Split(string(own), "\n") {
			if i >= len(first) || line != first[i] {
				difference = fmt.Sprintf("has %s where rank 0 has %s", lineOrNothing(lines, i), lineOrNothing(first, i))
				return
			}
		}
	})
	if text, rank := w.firstText(s, difference); rank >= 0 {
		return fmt.Errorf("%w: rank %d %s", ErrMismatch, rank, text)
	}
	return nil
}

func lineOrNothing(lines []string, i int) string {
	if i >= len(lines) || lines[i] == "" {
		return "nothing"
	}
	return lines[i]
}
