package lower

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
)

// A window slides over each spatial axis.
type window struct{ size, stride, dilation, before, after []int }

// perAxis returns a list attribute of count numbers, from least up.
func (c *call) perAxis(name string, count, least int) []int {
	list := c.Ints(name)
	if len(list) == 0 {
		return slices.Repeat([]int{least}, count)
	} else if len(list) != count || slices.Min(list) < least || slices.Max(list) > math.MaxInt32 {
		c.fail("%s must be %d numbers from %d to 2³¹−1, not %v", name, count, least, list)
	}
	return list
}

func (c *call) autoPad() string {
	return c.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
}

// statedWindow returns the window that the attributes state. With auto_pad, its padding is left at 0 for the caller to find.
func (c *call) statedWindow(input, size []int) window {
	axes := len(size)
	if axes == 0 || len(input) != axes+2 || slices.Min(size) < 1 {
		c.fail("an input of the shape %v does not fit a window of %v", input, size)
	}
	pads := make([]int, 2*axes)
	if c.autoPad() == "NOTSET" {
		pads = c.perAxis("pads", 2*axes, 0)
	}
	return window{size, c.perAxis("strides", axes, 1), c.perAxis("dilations", axes, 1), pads[:axes], pads[axes:]}
}

func (c *call) window(input, size []int) window {
	w := c.statedWindow(input, size)
	if mode := c.autoPad(); mode == "SAME_UPPER" || mode == "SAME_LOWER" {
		for i, length := range input[2:] {
			if length > 0 {
				w.share(i, max((length-1)/w.stride[i]*w.stride[i]+w.reach(i)-length, 0), mode == "SAME_UPPER")
			}
		}
	}
	return w
}

func (w window) reach(axis int) int { return (w.size[axis]-1)*w.dilation[axis] + 1 }

// share splits the total padding of an axis between its two ends.
func (w window) share(axis, total int, moreAfter bool) {
	if w.before[axis], w.after[axis] = total>>1, total-total>>1; !moreAfter {
		w.before[axis], w.after[axis] = w.after[axis], w.before[axis]
	}
}

// places returns how many positions the window takes along each axis of an input.
// As in the specification's formula, that is 0 if the input is too short by at most a stride.
func (c *call) places(w window, input []int, ceil bool) (counts []int) {
	for i, length := range input[2:] {
		room, stride := length+w.before[i]+w.after[i]-w.reach(i), w.stride[i]
		if ceil {
			room += stride - 1
		}
		if room < 0 && (length == 0 || room >= -stride) {
			counts = append(counts, 0)
			continue
		} else if room < 0 {
			c.fail("the window of %v is larger than the padded input of %v", w.size, input)
		}
		if counts = append(counts, room/stride+1); ceil && room/stride*stride >= length+w.before[i] {
			counts[i]--
		}
	}
	return counts
}

// axes keeps those from start up to end.
func (w window) axes(start, end int) window {
	return window{w.size[start:end], w.stride[start:end], w.dilation[start:end], w.before[start:end], w.after[start:end]}
}

// flat returns a window of one axis as the width of a flat image.
func (w window) flat() window {
	if len(w.size) != 1 {
		return w
	}
	return window{[]int{1, w.size[0]}, []int{1, w.stride[0]}, []int{1, w.dilation[0]}, []int{0, w.before[0]}, []int{0, w.after[0]}}
}

func (w window) options(more ...tenon.Option) []tenon.Option {
	return append(more, tenon.Stride(w.stride...), tenon.Dilation(w.dilation...), tenon.Padding(slices.Concat(w.before, w.after)...))
}
