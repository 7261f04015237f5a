package tenon

import "github.com/tenon/tenon/internal/op"

// window reads the options of a convolution or a pooling. A problem with one
// spatial axis gets a single row.
func (s *Scope) window(o *settings, axes int, size, defaultStride [2]int) op.Window {
	w := op.Window{
		Size:     size,
		Stride:   s.perAxis("Stride", o.stride, axes, defaultStride, 1),
		Dilation: s.perAxis("Dilation", o.dilation, axes, [2]int{1, 1}, 1),
	}
	before, after := o.padding, o.padding
	if len(o.padding) == 2*axes {
		before, after = o.padding[:axes], o.padding[axes:]
	}
	w.Pad, w.PadAfter = s.perAxis("Padding", before, axes, [2]int{}, 0), s.perAxis("Padding", after, axes, [2]int{}, 0)
	return w
}

// perAxis spreads an option's values over the rows and columns. The value for
// the single row of a one-dimensional problem is neutral.
func (s *Scope) perAxis(name string, values []int, axes int, unset [2]int, neutral int) [2]int {
	switch {
	case len(values) == 0:
		return unset
	case len(values) != 1 && len(values) != axes:
		s.fail(ErrArgument, "%s has %d values for %d spatial axes", name, len(values), axes)
	case axes == 1:
		return [2]int{neutral, values[0]}
	}
	return [2]int{values[0], values[len(values)-1]}
}

func (s *Scope) fitWindow(w *op.Window, ceil bool) {
	if err := w.Check(); err != nil {
		s.fail(ErrArgument, "%w", err)
	}
	if err := w.Fit(ceil); err != nil {
		s.fail(ErrShape, "%w", err)
	}
}

// fitTransposed sizes the convolution whose result has the size of a transposed one's input.
func (s *Scope) fitTransposed(w *op.Window, input, outputPadding [2]int) {
	if err := w.Check(); err != nil {
		s.fail(ErrArgument, "%w", err)
	}
	w.Out = input
	for axis, extra := range outputPadding {
		if limit := max(w.Stride[axis], w.Dilation[axis]); extra < 0 || extra >= limit {
			s.fail(ErrArgument, "OutputPadding must be from 0 to %d, below the stride or the dilation, not %d", limit-1, extra)
		}
		s.checkSize(op.Uint8, []int{input[axis], w.Stride[axis]})
		w.In[axis] = (input[axis]-1)*w.Stride[axis] + w.Reach(axis) + extra - w.Pad[axis] - w.PadAfter[axis]
		if input[axis] < 1 || w.In[axis] < 1 {
			s.fail(ErrShape, "an input of length %d leaves no result after Padding", input[axis])
		}
	}
}
