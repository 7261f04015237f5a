package pool

import "github.com/tenon/tenon/internal/op"

// A window is what one position of the result reads along one axis: some evenly
// spaced positions of the source, through evenly spaced taps.
type window struct {
	taps, firstTap int
	divisor        int
}

// A run is some evenly spaced positions of the result that have the same window.
type run struct {
	window
	first, count int
	source       int // what the first position's first tap reads
}

// An axis is all the runs along rows or columns.
type axis struct {
	runs             []run
	dstStep, srcStep int // between the positions of a run
	tapStep          int // between the taps of a window
	tapSrcStep       int
}

// add appends a position to the last run, if it follows on.
func (a *axis) add(position, source int, w window) {
	if n := len(a.runs); n > 0 {
		last := &a.runs[n-1]
		if last.window == w && position == last.first+last.count*a.dstStep && (w.taps == 0 || source == last.source+last.count*a.srcStep) {
			last.count++
			return
		}
	}
	a.runs = append(a.runs, run{w, position, 1, source})
}

// forwardAxis has each output read the taps that lie within the input.
func forwardAxis(d *op.Pool, index int) axis {
	dilation := d.Dilation[index]
	a := axis{dstStep: 1, srcStep: d.Stride[index], tapStep: 1, tapSrcStep: dilation}
	for out := range d.Out[index] {
		start, _ := d.Source(index, out, 0)
		first := op.CeilDiv(max(-start, 0), dilation)
		end := min(op.CeilDiv(max(d.In[index]-start, 0), dilation), d.Size[index])
		w := window{taps: max(end-first, 0), firstTap: first, divisor: 1}
		if d.Average {
			w.divisor = d.Divisor(index, out)
		}
		a.add(out, start+first*dilation, w)
	}
	return a
}

// backwardAxis has each input read the outputs whose windows cover it, so that
// the gradient is written once and by one thread. Inputs a stride apart meet the same taps.
func backwardAxis(d *op.Pool, index, divisor int) axis {
	stride, dilation := d.Stride[index], d.Dilation[index]
	period := stride / gcd(stride, dilation)
	a := axis{dstStep: stride, srcStep: 1, tapStep: period, tapSrcStep: -period * dilation / stride}
	for residue := range min(stride, d.In[index]) {
		for in := residue; in < d.In[index]; in += stride {
			w, source := window{divisor: divisor}, 0
			for tap := range d.Size[index] {
				if at := in + d.Pad[index] - tap*dilation; at >= 0 && at%stride == 0 && at/stride < d.Out[index] {
					if w.taps++; w.taps == 1 {
						w.firstTap, source = tap, at/stride
					}
				}
			}
			a.add(in, source, w)
		}
	}
	return a
}

// scalingAxis has each output read itself, with its own divisor.
func scalingAxis(d *op.Pool, index int) axis {
	a := axis{dstStep: 1, srcStep: 1}
	for out := range d.Out[index] {
		a.add(out, out, window{taps: 1, divisor: max(d.Divisor(index, out), 1)})
	}
	return a
}

// positions returns a run of one for each position, in order.
func (a *axis) positions(size int) []run {
	single := make([]run, size)
	for _, r := range a.runs {
		for i := range r.count {
			position := r.first + i*a.dstStep
			single[position] = run{r.window, position, 1, r.source + i*a.srcStep}
		}
	}
	return single
}

// cut returns the runs in pieces of at most most positions.
func (a *axis) cut(most int) (pieces []run) {
	for _, r := range a.runs {
		for i := 0; i < r.count; i += most {
			pieces = append(pieces, run{r.window, r.first + i*a.dstStep, min(most, r.count-i), r.source + i*a.srcStep})
		}
	}
	return pieces
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
