package op

import (
	"fmt"
	"math"
)

// A Window slides over the rows (index 0) and columns (index 1) of an image.
// Tap t of output o reads input o·Stride − Pad + t·Dilation; what lies outside
// the input is padding. One-dimensional problems have a single row.
type Window struct {
	In, Out                [2]int
	Size, Stride, Dilation [2]int
	Pad, PadAfter          [2]int
}

// Taps is the number of positions in the window.
func (w *Window) Taps() int { return w.Size[0] * w.Size[1] }

// Reach is the distance from the first tap to the last, both included.
func (w *Window) Reach(axis int) int { return (w.Size[axis]-1)*w.Dilation[axis] + 1 }

// Source returns the input position that a tap of an output reads, and whether it exists.
func (w *Window) Source(axis, out, tap int) (int, bool) {
	at := out*w.Stride[axis] - w.Pad[axis] + tap*w.Dilation[axis]
	return at, at >= 0 && at < w.In[axis]
}

// Check refuses sizes, strides, dilations and paddings that are out of range.
func (w *Window) Check() error {
	for axis := range 2 {
		for _, field := range [...]struct {
			name         string
			value, least int
		}{
			{"the window size", w.Size[axis], 1}, {"the stride", w.Stride[axis], 1}, {"the dilation", w.Dilation[axis], 1},
			{"the padding", w.Pad[axis], 0}, {"the padding", w.PadAfter[axis], 0},
		} {
			if field.value < field.least || field.value > math.MaxInt32 {
				return fmt.Errorf("%s must be from %d to 2³¹−1, not %d", field.name, field.least, field.value)
			}
		}
	}
	return nil
}

// Fit sets Out from the other fields, which have passed Check. With ceil, a last
// window may hang over the padding, as long as it starts before the end of the input.
func (w *Window) Fit(ceil bool) error {
	for axis := range 2 {
		padded := w.In[axis] + w.Pad[axis] + w.PadAfter[axis]
		room := padded - w.Reach(axis)
		if ceil {
			room += w.Stride[axis] - 1
		}
		if room < 0 {
			return fmt.Errorf("the filter or window spans %d, more than the padded input's %d", w.Reach(axis), padded)
		}
		w.Out[axis] = room/w.Stride[axis] + 1
		if ceil && (w.Out[axis]-1)*w.Stride[axis] >= w.In[axis]+w.Pad[axis] {
			w.Out[axis]--
		}
	}
	return nil
}

func (w Window) String() string {
	return fmt.Sprintf("%dx%d window %dx%d", w.In[0], w.In[1], w.Size[0], w.Size[1]) +
		flag(w.Stride != [2]int{1, 1}, fmt.Sprint("stride ", w.Stride)) +
		flag(w.Dilation != [2]int{1, 1}, fmt.Sprint("dilation ", w.Dilation)) +
		flag(w.Pad != [2]int{} || w.PadAfter != [2]int{}, fmt.Sprint("pad ", w.Pad, w.PadAfter))
}
