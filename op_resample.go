package tenon

import (
	"cmp"
	"math"
	"slices"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// A tapTable says how to resample one axis: position i of the result is the weighted
// sum of the taps from starts[i] up to starts[i+1]. No weight is 0.
type tapTable struct {
	axis, in        int
	starts, sources []int
	weights         []float64
}

// newTapTable returns an empty table with room for a result of the given length, and about so many taps for each position.
func (s *Scope) newTapTable(axis, in, out int, taps float64) *tapTable {
	const bytesPerTap = 48 // in the table, and in its copies on the way to the device
	room := min(float64(out)*taps, math.MaxInt/4/bytesPerTap)
	s.checkHostRoom(int(room) * bytesPerTap)
	return &tapTable{axis, in, make([]int, 1, out+1), make([]int, 0, int(room)), make([]float64, 0, int(room))}
}

// copyingTable returns the table in which each position is a copy of one source.
func (s *Scope) copyingTable(axis, in, out int, source func(position int) int) *tapTable {
	t := s.newTapTable(axis, in, out, 1)
	for i := range out {
		t.add(source(i), 1)
		t.endPosition()
	}
	return t
}

// add gives a tap to the position that is being built. It joins one of the same source that came just before.
func (t *tapTable) add(source int, weight float64) {
	switch last := len(t.sources) - 1; {
	case weight == 0:
	case last >= t.starts[t.out()] && t.sources[last] == source:
		t.weights[last] += weight
	default:
		t.sources, t.weights = append(t.sources, source), append(t.weights, weight)
	}
}

// endPosition scales the weights of the position that is being built to a sum of 1, and begins the next.
func (t *tapTable) endPosition() {
	weights, total := t.weights[t.starts[t.out()]:], 0.0
	for _, weight := range weights {
		total += weight
	}
	for i := range weights {
		weights[i] /= total
	}
	t.starts = append(t.starts, len(t.sources))
}

func (t *tapTable) out() int { return len(t.starts) - 1 }

func (t *tapTable) describe() op.ResampleAxis {
	a := op.ResampleAxis{In: t.in, Out: t.out(), Taps: len(t.sources)}
	for i := range a.Out {
		a.MostTaps = max(a.MostTaps, t.starts[i+1]-t.starts[i])
	}
	return a
}

// copies reports whether each position is a copy of one source.
func (t *tapTable) copies() bool {
	a := t.describe()
	return a.MostTaps == 1 && a.Taps == a.Out && !slices.ContainsFunc(t.weights, func(weight float64) bool { return weight != 1 })
}

func (t *tapTable) changesNothing() bool {
	for i, source := range t.sources {
		if source != i {
			return false
		}
	}
	return t.in == t.out() && t.copies()
}

// transposed returns the table of the gradient.
func (t *tapTable) transposed() *tapTable {
	back := &tapTable{t.axis, t.out(), make([]int, t.in+1), make([]int, len(t.sources)), make([]float64, len(t.sources))}
	for _, source := range t.sources {
		back.starts[source+1]++
	}
	for i := range t.in {
		back.starts[i+1] += back.starts[i]
	}
	next := slices.Clone(back.starts)
	for position := range t.out() {
		for tap := t.starts[position]; tap < t.starts[position+1]; tap++ {
			slot := &next[t.sources[tap]]
			back.sources[*slot], back.weights[*slot] = position, t.weights[tap]
			*slot++
		}
	}
	return back
}

// A resamplePass is one launch. Its tables are for the rows and the columns, and one of them may be nil.
type resamplePass [2]*tapTable

// growth is the size of the pass's result over that of its input.
func (p resamplePass) growth() float64 {
	growth := 1.0
	for _, t := range p {
		if t != nil {
			growth *= float64(t.out()) / float64(t.in)
		}
	}
	return growth
}

// planPasses pairs the axes that are neighbours in memory, unless their sums would be long. Passes
// that shrink come first, so that nothing on the way is larger than both the input and the result.
func planPasses(l *op.Layout, order []int, tables []*tapTable) (passes []resamplePass) {
	const (
		mostPairedTaps = 36
		shortestRow    = 16 // of those that are worth adding up as vectors
	)
	meanTaps := func(t *tapTable) float64 { return float64(len(t.sources)) / float64(t.out()) }
	var open *tapTable // that of the last pass's columns, if the pass can still take rows
	for i, axis := range slices.Backward(order) {
		at := slices.IndexFunc(tables, func(t *tapTable) bool { return t.axis == axis })
		switch {
		case at < 0 && l.Shape[axis] == 1:
		case at < 0:
			open = nil
		case open != nil && meanTaps(open)*meanTaps(tables[at]) <= mostPairedTaps:
			passes[len(passes)-1], open = resamplePass{tables[at], open}, nil
		case sizeOf(l, order[i+1:]) >= shortestRow:
			passes, open = append(passes, resamplePass{tables[at], nil}), tables[at]
		default:
			passes, open = append(passes, resamplePass{nil, tables[at]}), tables[at]
		}
	}
	slices.SortStableFunc(passes, func(a, b resamplePass) int { return cmp.Compare(a.growth(), b.growth()) })
	return passes
}

// resample applies tables to distinct axes of x, and puts the result on the tape. Neither x nor the result is empty.
func (s *Scope) resample(x *Tensor, tables []*tapTable) *Tensor {
	tables = slices.DeleteFunc(slices.Clone(tables), (*tapTable).changesNothing)
	t, axes := x.layout.Type, x.layout.Order()
	if len(tables) == 0 {
		return s.elementwise(copyProgram, nil, t, x)
	}
	order, compute := axes[:x.Rank()], t
	passes := planPasses(&x.layout, order, tables)
	switch {
	case !slices.ContainsFunc(tables, func(t *tapTable) bool { return !t.copies() }):
	case t.Size() <= 2 && (!t.IsFloat() || len(passes) > 1):
		compute = op.Float32
	case !t.IsFloat():
		compute = op.Float64
	}
	y := s.conform(x, x.layout.Packed(compute))
	for _, pass := range passes {
		y = s.runResample(y, order, pass)
	}
	y = s.saturate(y, t)
	if n := s.track(y, x); n != nil {
		n.backward = func(s *Scope, dy *Tensor) {
			back := make([]*tapTable, len(tables))
			for i, table := range tables {
				back[i] = table.transposed()
			}
			s.give(n.inputs[0], s.resample(dy, back))
		}
	}
	return y
}

var saturateProgram = expr.Compile(1, expr.Apply(expr.OpMin, expr.Apply(expr.OpMax, in0.Then(expr.OpRound), expr.Scalar(0)), expr.Scalar(1)))

// saturate returns x in the type t, without the tape. For an integer type, it gives the nearest value that the type has.
func (s *Scope) saturate(x *Tensor, t op.DType) *Tensor {
	if x.layout.Type == t {
		return x
	} else if t.IsFloat() {
		return s.copyOf(x, x.layout.Packed(t))
	}
	low, count := 0.0, math.Ldexp(1, 8*t.Size())
	if t == op.Bool {
		count = 2
	} else if slices.Contains([]op.DType{op.Int8, op.Int16, op.Int32, op.Int64}, t) {
		low = -count / 2
	}
	return s.elementwise(saturateProgram, []float64{low, low + count - 1}, t, x)
}

// runResample launches a pass, without the tape. The axes of x and of the result lie in memory in the given order, with no gaps.
func (s *Scope) runResample(x *Tensor, order []int, pass resamplePass) *Tensor {
	first, last := slices.Index(order, cmp.Or(pass[0], pass[1]).axis), slices.Index(order, cmp.Or(pass[1], pass[0]).axis)
	d := op.Resample{Type: x.layout.Type, Outer: sizeOf(&x.layout, order[:first]), Inner: sizeOf(&x.layout, order[last+1:]), Copies: true}
	shape := x.Shape()
	for i, t := range pass {
		if t == nil {
			pass[i] = s.copyingTable(0, 1, 1, func(int) int { return 0 })
		} else {
			shape[t.axis] = t.out()
		}
		d.Axes[i], d.Copies = pass[i].describe(), d.Copies && pass[i].copies()
	}
	y := s.empty(s.packedLike(d.Type, shape, order))
	var a arguments
	a.set(op.ResampleX, x, false)
	a.set(op.ResampleY, y, true)
	d.Misaligned = s.misaligned(&a)
	s.uploadTables(&d, pass, &a)
	launch(s, &d, op.FamilyResample, &a)
	return y
}

// uploadTables sends a pass's tables to the device in one piece, and sets its parts as operands.
func (s *Scope) uploadTables(d *op.Resample, pass resamplePass, a *arguments) {
	var data []byte
	operands := d.Operands()
	offsets := make([]int, len(operands))
	place := func(position int, bytes []byte) {
		if operands[position].Role != op.Absent {
			offsets[position] = op.RoundUp(len(data), op.VectorBytes)
			data = append(append(data, make([]byte, offsets[position]-len(data))...), bytes...)
		}
	}
	for i, t := range pass {
		place(op.ResampleSources+i, backend.Bytes(t.sources))
		place(op.ResampleStarts+i, backend.Bytes(t.starts))
		if d.Type == op.Float64 {
			place(op.ResampleWeights+i, backend.Bytes(t.weights))
			continue
		}
		narrow := make([]float32, len(t.weights))
		for tap, weight := range t.weights {
			narrow[tap] = float32(weight)
		}
		place(op.ResampleWeights+i, backend.Bytes(narrow))
	}
	whole := s.uploadOnce(op.Dense(op.Uint8, len(data)), data)
	for position := op.ResampleSources; position < len(operands); position++ {
		if operands[position].Role != op.Absent {
			part := s.alias(whole, operands[position].Layout)
			part.offset += offsets[position]
			a.set(position, part, false)
		}
	}
	a.count = len(operands)
}
