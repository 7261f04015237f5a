package optest

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/tenon/tenon/internal/op"
)

// Tolerance is the relative L2 error that a type's results may have. It is 0 for integers.
func Tolerance(t op.DType) float64 {
	return map[op.DType]float64{op.Float64: 1e-12, op.Float32: 1e-5, op.Float16: 2e-3, op.BFloat16: 1e-2}[t]
}

// Close returns an error unless got is within tolerance of want, as a whole
// (relative L2) and in each element. The size of a typical value, which may be
// 0, keeps a few sums that happen to cancel from being held to their own size.
func Close(got, want []float64, tolerance, typical float64) error {
	return closeWithin(got, want, tolerance, 2*tolerance, typical)
}

// closeWithin is Close with a tolerance of its own for each element.
func closeWithin(got, want []float64, tolerance, eachTolerance, typical float64) error {
	if len(got) != len(want) {
		return fmt.Errorf("got %d values, want %d", len(got), len(want))
	}
	var errorSquares, squares float64
	for i, w := range want {
		if !math.IsNaN(w) && !math.IsInf(w, 0) {
			errorSquares += (got[i] - w) * (got[i] - w)
			squares += w * w
		}
	}
	squares = max(squares, typical*typical*float64(min(len(want), 16)))
	rms := math.Sqrt(squares / float64(len(want)))
	if err := each(got, want, func(w float64) float64 { return eachTolerance * (math.Abs(w) + rms) }); err != nil {
		return err
	}
	if errorSquares > tolerance*tolerance*squares {
		return fmt.Errorf("the relative L2 error is %.3g, over %g", math.Sqrt(errorSquares/squares), tolerance)
	}
	return nil
}

func same(a, b float64) bool { return a == b || math.IsNaN(a) && math.IsNaN(b) }

func each(got, want []float64, bound func(want float64) float64) error {
	wrong, first := 0, 0
	for i, w := range want {
		if !same(got[i], w) && (math.IsInf(w, 0) || !(math.Abs(got[i]-w) <= bound(w))) {
			if wrong++; wrong == 1 {
				first = i
			}
		}
	}
	if wrong > 0 {
		return fmt.Errorf("%d of %d values are wrong; value %d is %v, want %v", wrong, len(want), first, got[first], want[first])
	}
	return nil
}

func (p *problem) checkKnownAnswers() error {
	for position, known := range p.Want {
		want := make([]float64, len(p.want[position]))
		for i := range want {
			want[i] = known[i%len(known)]
		}
		// Known answers are written to six digits.
		if err := each(p.want[position], want, func(w float64) float64 { return 1e-6 * max(math.Abs(w), 1) }); err != nil {
			return err
		}
	}
	return nil
}

// checkOutput checks one output of a run.
func (p *problem) checkOutput(position int, got []float64, algorithm string) error {
	if p.Outlier != nil {
		return p.compareApart(position, got, algorithm)
	}
	return p.compare(position, got, p.want[position], algorithm, 1)
}

// compare checks values of an output, whose terms have about the given size.
func (p *problem) compare(position int, got, want []float64, algorithm string, size float64) error {
	t := p.operands[position].Type
	tolerance, terms := Tolerance(t), 0
	if t == op.Bit {
		return p.compareMask(got)
	}
	switch d := p.Desc.(type) {
	case op.Map:
		if !d.Program.IsCopy() && t.IsFloat() {
			tolerance = max(tolerance, Tolerance(d.Compute))
			return each(got, want, func(w float64) float64 { return Tolerance(d.Compute)/10 + tolerance*math.Abs(w) })
		}
		tolerance = 0
	case op.MatMul:
		tolerance, terms = allowTF32(tolerance, d.TF32 && d.A.Type == op.Float32), d.K
	case op.BlockProduct:
		if terms = d.W.Columns; d.Gated {
			terms *= terms / 9
		}
		if size *= p.spread(); d.Rounded {
			return compareRounded(got, want, tolerance, size*math.Sqrt(float64(max(terms, 1)))/3)
		}
	case op.Conv:
		tolerance, terms = allowTF32(tolerance, d.TF32 && t == op.Float32), d.Taps()*d.InChannels/d.Groups
		if d.Pass == op.ConvFilterGrad {
			terms = d.N * d.Out[0] * d.Out[1]
		}
		if strings.HasPrefix(algorithm, "winograd") && t == op.Float32 {
			tolerance = max(tolerance, 1e-4)
		}
	case op.Reduce:
		switch d.Kind {
		case op.Sum:
			terms = d.Length
		case op.Mean:
			return Close(got, want, tolerance, p.spread()/3/math.Sqrt(float64(d.Length)))
		default:
			tolerance = 0
		}
	case op.Scan, op.Rotary:
		terms = 1
	case op.Sort, op.IntegerConv:
		tolerance = 0
	case op.Softmax:
		if d.Backward {
			terms = 1
		}
	case op.CrossEntropy:
		if !d.Backward {
			terms = 1
		}
	case op.WeightedCrossEntropy:
		if !d.Backward {
			terms = 1
		}
	case op.Norm:
		if terms = 1; position >= op.NormWeightGrad {
			terms = d.Rows
		}
	case op.Attention:
		terms = 1
	case op.CachedAttention:
		if tolerance, terms = max(tolerance, Tolerance(d.CacheType)), 1; position == op.CachedValues {
			tolerance = 0
		}
	case op.Pool:
		if terms = 1; !d.Backward && !d.Average {
			tolerance = 0
		}
	case op.Pad, op.BlockGather:
		tolerance = 0
	case op.Resample, op.GridSample, op.Scatter:
		terms = 1
	case op.Gather:
		if terms = 1; !d.Backward {
			tolerance = 0
		}
	case op.Random:
		tolerance = 0
	}
	if tolerance == 0 || p.Want[position] != nil && allWhole(p.Want[position]) && !strings.HasPrefix(algorithm, "winograd") {
		exact := make([]float64, len(want))
		for i, w := range want {
			exact[i] = stored(t, w)
		}
		return each(got, exact, func(float64) float64 { return 0 })
	}
	return Close(got, want, tolerance, size*math.Sqrt(float64(terms))/3)
}

func (p *problem) spread() float64 { return cmp.Or(p.Spread, 1) }

func allWhole(values []float64) bool {
	for _, v := range values {
		if v != math.Trunc(v) {
			return false
		}
	}
	return true
}

func allowTF32(tolerance float64, allowed bool) float64 {
	if allowed {
		return Tolerance(op.Float16) // TF32 has float16's mantissa.
	}
	return tolerance
}

// compareMask lets a bit go either way where rounding could change the sign of a sum.
func (p *problem) compareMask(got []float64) error {
	d := p.Desc.(op.MatMul)
	margin := allowTF32(Tolerance(d.A.Type.Wide()), d.TF32 && d.A.Type == op.Float32) * math.Sqrt(float64(d.K+1))
	if d.C.Type.IsHalf() {
		margin = Tolerance(d.C.Type)
	}
	d.Activation, d.Aux, d.Accumulate = op.Identity, op.AuxNone, false
	args, err := p.reference(d)
	for i, before := range args[op.MatMulC] {
		if want := p.want[op.MatMulAux][i]; got[i] != want && (before == 0 || !(math.Abs(before) <= margin)) {
			return fmt.Errorf("bit %d is %v, for the value %v", i, got[i], before)
		}
	}
	return err
}
