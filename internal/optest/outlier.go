package optest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/op"
)

// An Outlier is a NaN, an infinity or a huge value in some elements of an input.
// The results that do not depend on those elements must be as accurate as ever.
type Outlier struct {
	Operand  int
	Elements []int // in row-major order
	Value    float64
}

// noData is the value with which rasters commonly mark a missing pixel.
const noData = -3.4e38

// outlierValues lists the values that are worth trying in a type.
func outlierValues(t op.DType) []float64 {
	if t == op.Float16 {
		return []float64{nan, -inf, inf, 2e4}
	}
	return []float64{nan, -inf, inf, noData, 1e8, 1e5}
}

// With returns the case with an outlier. The place describes its elements, for the case's name.
func (c Case) With(place string, o Outlier) Case {
	operand := c.Desc.Operands()[o.Operand]
	c.Name = fmt.Sprintf("%v in %s of %s, %v", o.Value, place, operand.Name, c)
	o.Value, c.Outlier = stored(operand.Type, o.Value), &o
	return c
}

// WithRandomOutlier puts an outlier in one element of a float input, if the case has one.
func (c Case) WithRandomOutlier(random *rand.Rand) (Case, bool) {
	operands := c.Desc.Operands()
	var inputs []int
	for i, o := range operands {
		if o.Role == op.In && o.Type.IsFloat() && o.Len() > 0 {
			inputs = append(inputs, i)
		}
	}
	if len(inputs) == 0 {
		return c, false
	}
	position := inputs[random.IntN(len(inputs))]
	o, values := &operands[position], outlierValues(operands[position].Type)
	// Padded lanes and tiles lie next to the first and the last element.
	element := []int{0, o.Len() - 1, random.IntN(o.Len()), random.IntN(o.Len())}[random.IntN(4)]
	return c.With(fmt.Sprint("element ", element), Outlier{position, []int{element}, values[random.IntN(len(values))]}), true
}

// box lists the elements of a tensor whose coordinates lie in a range [from, to) along each axis.
func box(shape []int, ranges ...[2]int) []int {
	elements := []int{0}
	for axis, r := range ranges {
		var next []int
		for _, outer := range elements {
			for i := r[0]; i < min(r[1], shape[axis]); i++ {
				next = append(next, outer*shape[axis]+i)
			}
		}
		elements = next
	}
	return elements
}

func only(i int) [2]int { return [2]int{i, i + 1} }

var every = [2]int{0, math.MaxInt}

// plant stores a value in the outlier's elements.
func (p *problem) plant(value float64) {
	position := p.Outlier.Operand
	o, image := &p.operands[position], p.images[position]
	var offsets []int
	o.Offsets(func(at int) { offsets = append(offsets, at) })
	for _, element := range p.Outlier.Elements {
		o.Type.Store(unsafe.Pointer(&image[offsets[element]*o.Type.Size()]), value)
	}
	p.inputs[position], p.planted = read(o, image), nil
	for element, v := range p.inputs[position] {
		if same(v, stored(o.Type, value)) {
			p.planted = append(p.planted, element)
		}
	}
}

// compareApart checks the results that depend on the outlier apart from those that do not,
// so that its size excuses no error in the latter.
func (p *problem) compareApart(position int, got []float64, algorithm string) error {
	var gotClear, wantClear, gotReached, wantReached []float64
	for i, want := range p.want[position] {
		switch {
		case p.meetsPadding(position, i):
		case want == p.withNaN[position][i]:
			gotClear, wantClear = append(gotClear, got[i]), append(wantClear, want)
		default:
			gotReached, wantReached = append(gotReached, got[i]), append(wantReached, want)
		}
	}
	t := p.operands[position].Type
	if t == op.Bit {
		return nil // Vendors differ on the sign of a NaN, and the values behind the bits are checked.
	}
	if err := p.compare(position, gotClear, wantClear, algorithm, 1); err != nil {
		return fmt.Errorf("among the results that do not depend on the outlier, %w", err)
	}
	if !p.reachedResultsAreDefined() {
		return nil
	}
	size := 1.0
	if v := math.Abs(p.Outlier.Value); v < inf {
		size = v / 64 // A sum of many terms is held to the size of about one of them.
	}
	if err := p.compare(position, gotReached, wantReached, algorithm, size); err != nil {
		return fmt.Errorf("among the results that depend on the outlier, %w", err)
	}
	return nil
}

// reachedResultsAreDefined reports whether the results that depend on the outlier are the same,
// beyond rounding, whatever the order of sums and the approximations of functions.
func (p *problem) reachedResultsAreDefined() bool {
	value := p.Outlier.Value
	nearOverflow := math.Abs(value) > 1e38 && math.Abs(value) < inf
	switch d := p.Desc.(type) {
	case op.Conv:
		return d.Custom == nil && d.Activation <= op.ReLU && (!nearOverflow || len(p.planted) == 1)
	case op.MatMul:
		return d.Epilogue == op.Epilogue{} && !nearOverflow
	case op.Pool, op.Gather:
		return !nearOverflow
	default:
		return math.IsNaN(value)
	}
}

// meetsPadding reports whether a convolution's outlier meets the padding in one of its results. Padding
// stands for zeros, so that result depends on the outlier, though algorithms may skip the term.
func (p *problem) meetsPadding(position, result int) bool {
	d, ok := p.Desc.(op.Conv)
	if !ok || position != d.Result() {
		return false
	}
	isFinite := math.Abs(p.Outlier.Value) < inf
	inputs, outputs := d.InChannels/d.Groups, d.OutChannels/d.Groups
	pixels := d.Out[0] * d.Out[1]
	return slices.ContainsFunc(p.planted, func(element int) bool {
		out, in := element/d.Taps()/inputs, element/d.Taps()%inputs
		switch {
		case d.Pass == op.ConvForward && p.Outlier.Operand == op.ConvW:
			return result/pixels%d.OutChannels == out && readsPadding(&d.Window, result%pixels, element%d.Taps())
		case d.Pass == op.ConvInputGrad && p.Outlier.Operand == op.ConvW:
			return result/(d.In[0]*d.In[1])%d.InChannels == out/outputs*inputs+in &&
				readBeyondOutput(&d.Window, result%(d.In[0]*d.In[1]), element%d.Taps())
		case d.Pass == op.ConvFilterGrad && p.Outlier.Operand == op.ConvY && !isFinite:
			return result/d.Taps()/inputs == element/pixels%d.OutChannels && readsPadding(&d.Window, element%pixels, result%d.Taps())
		}
		return false
	})
}

func readsPadding(w *op.Window, pixel, tap int) bool {
	_, rowInside := w.Source(0, pixel/w.Out[1], tap/w.Size[1])
	_, colInside := w.Source(1, pixel%w.Out[1], tap%w.Size[1])
	return !rowInside || !colInside
}

// readBeyondOutput reports whether a tap would read an input pixel for an output that lies beyond the edge.
func readBeyondOutput(w *op.Window, pixel, tap int) (beyond bool) {
	pixels, taps := [2]int{pixel / w.In[1], pixel % w.In[1]}, [2]int{tap / w.Size[1], tap % w.Size[1]}
	for axis := range 2 {
		at := pixels[axis] + w.Pad[axis] - taps[axis]*w.Dilation[axis]
		if at%w.Stride[axis] != 0 {
			return false
		}
		beyond = beyond || at < 0 || at/w.Stride[axis] >= w.Out[axis]
	}
	return beyond
}
