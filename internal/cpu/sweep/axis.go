package sweep

import "github.com/tenon/tenon/internal/op"

// A Window is what one position of the result reads along one axis: some evenly
// spaced positions of the source, through evenly spaced taps.
type Window struct {
	Taps, FirstTap int
	Divisor        int // of an average
}

// A Run is some evenly spaced positions of the result that have the same window.
type Run struct {
	Window
	First, Count int
	Source       int // what the first position's first tap reads
}

// An Axis is all the runs along rows or columns.
type Axis struct {
	Runs             []Run
	SrcSize, DstSize int
	SrcStep, DstStep int // between the positions of a run
	// Between the taps of a window: in their numbers, and in the source.
	TapStep, TapSrcStep int
}

// add appends a position to the last run, if it follows on.
func (a *Axis) add(position, source int, w Window) {
	if n := len(a.Runs); n > 0 {
		last := &a.Runs[n-1]
		if last.Window == w && position == last.First+last.Count*a.DstStep && (w.Taps == 0 || source == last.Source+last.Count*a.SrcStep) {
			last.Count++
			return
		}
	}
	a.Runs = append(a.Runs, Run{w, position, 1, source})
}

// Forward has each output read the taps that lie within the input. The divisor may be nil.
func Forward(w *op.Window, axis int, divisor func(axis, out int) int) Axis {
	dilation := w.Dilation[axis]
	a := Axis{SrcSize: w.In[axis], DstSize: w.Out[axis], SrcStep: w.Stride[axis], DstStep: 1, TapStep: 1, TapSrcStep: dilation}
	for out := range w.Out[axis] {
		start, _ := w.Source(axis, out, 0)
		first := op.CeilDiv(max(-start, 0), dilation)
		end := min(op.CeilDiv(max(w.In[axis]-start, 0), dilation), w.Size[axis])
		window := Window{Taps: max(end-first, 0), FirstTap: first}
		if divisor != nil {
			window.Divisor = divisor(axis, out)
		}
		a.add(out, start+first*dilation, window)
	}
	return a
}

// Backward has each input read the outputs whose windows cover it, so that a
// gradient is written once and by one thread. Inputs a stride apart meet the same taps.
func Backward(w *op.Window, axis, divisor int) Axis {
	stride, dilation := w.Stride[axis], w.Dilation[axis]
	period := stride / gcd(stride, dilation)
	a := Axis{SrcSize: w.Out[axis], DstSize: w.In[axis], SrcStep: 1, DstStep: stride, TapStep: period, TapSrcStep: -period * dilation / stride}
	for residue := range min(stride, w.In[axis]) {
		for in := residue; in < w.In[axis]; in += stride {
			window, source := Window{Divisor: divisor}, 0
			// The outputs that could cover it, last first, which is first tap first.
			at := in + w.Pad[axis]
			for out := min(at/stride, w.Out[axis]-1); out >= 0 && at-out*stride < w.Reach(axis); out-- {
				if distance := at - out*stride; distance%dilation == 0 {
					if window.Taps++; window.Taps == 1 {
						window.FirstTap, source = distance/dilation, out
					}
				}
			}
			a.add(in, source, window)
		}
	}
	return a
}

// Scaling has each output read itself, with its own divisor.
func Scaling(w *op.Window, axis int, divisor func(axis, out int) int) Axis {
	a := Axis{SrcSize: w.Out[axis], DstSize: w.Out[axis], SrcStep: 1, DstStep: 1}
	for out := range w.Out[axis] {
		a.add(out, out, Window{Taps: 1, Divisor: max(divisor(axis, out), 1)})
	}
	return a
}

// cut returns the runs in pieces of at most most positions.
func (a *Axis) cut(most int) (pieces []Run) {
	for _, r := range a.Runs {
		for i := 0; i < r.Count; i += most {
			pieces = append(pieces, Run{r.Window, r.First + i*a.DstStep, min(most, r.Count-i), r.Source + i*a.SrcStep})
		}
	}
	return pieces
}

// MostTaps is the most taps that any position has, and at least 1.
func (a *Axis) MostTaps() int {
	most := 1
	for _, r := range a.Runs {
		most = max(most, r.Taps)
	}
	return most
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
