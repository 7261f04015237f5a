// Package reduce runs reductions, softmax and cross-entropy on the CPU. They are
// passes of elementwise kernels over blocks that stay in the cache, so they have
// every type and instruction set that those have.
package reduce

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the algorithms for op.Reduce, op.Softmax and the two cross-entropies.
func Register(m *host.Machine) {
	m.Register(op.FamilyReduce, backend.For("tree", func(d op.Reduce) (*backend.Plan, error) { return planReduce(m, d), nil }))
	m.Register(op.FamilySoftmax, backend.For("rows", func(d op.Softmax) (*backend.Plan, error) { return planSoftmax(m, d), nil }))
	m.Register(op.FamilyCrossEntropy, backend.For("rows", func(d op.CrossEntropy) (*backend.Plan, error) { return planCrossEntropy(m, d), nil }))
	m.Register(op.FamilyWeightedCrossEntropy, backend.For("rows", func(d op.WeightedCrossEntropy) (*backend.Plan, error) {
		return planWeightedCrossEntropy(m, d), nil
	}))
}

const (
	// tileElements is some microseconds of work.
	tileElements = 32 << 10
	cacheLine    = 64
)

// An array is an operand of a call, or a part of its workspace.
type array struct {
	dtype   op.DType
	operand int // or inWorkspace
	offset  int
}

const inWorkspace = -1

// at returns the address of element i.
func (a array) at(call *backend.Call, i int) unsafe.Pointer {
	base := call.Workspace
	if a.operand != inWorkspace {
		base = call.Args[a.operand]
	}
	return base.Add(a.offset + i*a.dtype.Size()).Host()
}

// A schedule is a list of parallel passes, and the workspace that they share.
type schedule struct {
	machine   *host.Machine
	passes    []pass
	workspace int
}

type pass struct {
	tiles int
	task  host.Task
}

func (s *schedule) reserve(t op.DType, n int) array {
	a := array{t, inWorkspace, s.workspace}
	s.workspace += op.RoundUp(n*t.Size(), cacheLine)
	return a
}

func (s *schedule) add(tiles int, task host.Task) { s.passes = append(s.passes, pass{tiles, task}) }

func (s *schedule) run(stream backend.Stream, call *backend.Call) error {
	for _, p := range s.passes {
		host.For(stream, p.tiles, p.task, call, 0)
	}
	return nil
}

func planReduce(m *host.Machine, d op.Reduce) *backend.Plan {
	s := &schedule{machine: m}
	x, y := array{dtype: d.Type, operand: op.ReduceX}, array{dtype: d.OutType(), operand: op.ReduceY}
	first := stage{outer: d.Outer, length: d.Length, inner: d.Inner, x: x, fold: folds[d.Kind], compute: d.Type.Wide()}
	results := d.Outer * d.Inner
	if first.compute == y.dtype && d.Kind != op.Mean && d.Kind != op.ArgMax && d.Kind != op.ArgMin {
		s.addTree(first, y)
		return &backend.Plan{Workspace: s.workspace, Run: s.run}
	}
	folded, finish := s.reserve(first.compute, results), expr.Input(0)
	s.addTree(first, folded)
	switch d.Kind {
	case op.Mean:
		finish = finish.Div(expr.Scalar(0))
	case op.ArgMax, op.ArgMin:
		// The answer is the least index at which the winning value is.
		first.fold, first.winner = elementwise.FoldMin, folded
		if first.compute == op.Float32 && d.Length > 1<<24 {
			first.compute = op.Float64
		}
		folded = s.reserve(first.compute, results)
		s.addTree(first, folded)
	}
	s.addFinish(finish, float64(d.Length), folded, y, results)
	return &backend.Plan{Workspace: s.workspace, Run: s.run}
}

var folds = [...]elementwise.Fold{
	op.Sum: elementwise.FoldSum, op.Mean: elementwise.FoldSum,
	op.Max: elementwise.FoldMax, op.ArgMax: elementwise.FoldMax,
	op.Min: elementwise.FoldMin, op.ArgMin: elementwise.FoldMin,
}

// addTree adds stages until one value is left for each result. No running sum
// is long, so the error grows with the logarithm of the length.
func (s *schedule) addTree(st stage, result array) {
	for {
		st.cut()
		if st.parts == 1 {
			st.y = result
			s.addStage(st)
			return
		}
		st.y = s.reserve(st.compute, st.outer*st.parts*st.inner)
		s.addStage(st)
		st = stage{outer: st.outer, length: st.parts, inner: st.inner, x: st.y, fold: st.fold, compute: st.compute}
	}
}

// addFinish adds the pass that stores e, an expression of x and a scalar, in y.
func (s *schedule) addFinish(e *expr.Expr, scalar float64, x, y array, n int) {
	kernel := elementwise.Compile(s.machine.ISA, elementwise.Spec{
		Program: expr.Compile(1, e), Compute: x.dtype,
		Types: [op.MaxOperands]op.DType{x.dtype, y.dtype}, Cols: [op.MaxOperands]int{1, 1},
	})
	scalars := []float64{scalar}
	s.add(op.CeilDiv(n, tileElements), func(call *backend.Call, _, _, tile int) {
		first := tile * tileElements
		b := elementwise.Block{Rows: 1, Cols: min(tileElements, n-first), Scalars: scalars}
		b.Ptr[0], b.Ptr[1] = x.at(call, first), y.at(call, first)
		kernel.Run(&b)
	})
}

// indexOfWinner is index where x is the winner, and a value past all indices elsewhere.
// Any NaN is a winner.
func indexOfWinner(x, winner, index *expr.Expr) *expr.Expr {
	ifNumber := expr.Select(expr.Apply(expr.OpEqual, x, winner), index, expr.Const(math.Inf(1)))
	return expr.Select(expr.Apply(expr.OpEqual, x, x), ifNumber, index)
}
