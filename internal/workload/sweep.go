package workload

import (
	"math"
	"math/rand/v2"

	"github.com/tenon/tenon/internal/op"
)

// A sweep draws shapes that nobody chose, to find where speed falls off a cliff.
type sweep struct {
	*rand.Rand
	types                 []elementType
	batches               []int
	longestSide, channels int
	// The multiply-adds of a problem lie between these.
	leastWork, mostWork int
	replays             bool
}

// Sweep returns random products and convolutions for a device, "cpu" or a GPU, in turns.
// A longer sweep begins with the shorter one of the same seed.
func Sweep(device string, count int, seed uint64) []Workload {
	w := sweep{types: []elementType{f32}, batches: []int{1, 1, 2, 4, 8}, longestSide: 4096, channels: 512, leastWork: 1 << 18, mostWork: 1 << 31}
	if device != "cpu" {
		w = sweep{
			types: []elementType{f16, f16, bf16, f32}, batches: []int{1, 2, 8, 16, 32, 64},
			longestSide: 16384, channels: 1024, leastWork: 1 << 23, mostWork: 1 << 36, replays: true,
		}
	}
	w.Rand = rand.New(rand.NewPCG(seed, 0))
	rows := make([]Workload, count)
	for i := range rows {
		if rows[i] = (Workload{"product", w.product()}); i%2 == 1 {
			rows[i] = Workload{"convolution", w.convolution()}
		}
	}
	return rows
}

func oneOf[T any](w *sweep, choices ...T) T { return choices[w.IntN(len(choices))] }

// size is uniform in the logarithm.
func (w *sweep) size(least, most int) int {
	return int(float64(least) * math.Pow(float64(most+1)/float64(least), w.Float64()))
}

// copies gives enough sets of inputs to overflow a GPU's L2, as far as a short graph can.
func (w *sweep) copies(t elementType, elements int) int {
	const bytes, most = 100 << 20, 16
	if !w.replays {
		return 0
	}
	return min(op.CeilDiv(bytes, elements*t.Size()), most)
}

func (w *sweep) product() product {
	for {
		multiple := oneOf(w, 1, 8, 32)
		side := func() int { return op.RoundUp(w.size(1, w.longestSide), multiple) }
		p := product{M: w.size(1, w.longestSide), N: side(), K: side(), Type: oneOf(w, w.types...), TransposeB: w.IntN(2) == 0, Replayed: w.replays}
		p.Constant = p.TransposeB && !w.replays
		if work := p.M * p.N * p.K; work >= w.leastWork && work <= w.mostWork {
			p.Copies = w.copies(p.Type, p.K*(p.M+p.N))
			return p
		}
	}
}

func (w *sweep) convolution() convolution {
	const mostElements = 1 << 26
	for {
		c := convolution{
			N: oneOf(w, w.batches...), Size: w.size(7, 128), Filter: oneOf(w, 1, 1, 3, 3, 3, 3, 5, 7), Stride: oneOf(w, 1, 1, 1, 2),
			Groups: oneOf(w, 1, 1, 1, 1, 1, 1, 1, 2, 4, 32), Type: oneOf(w, w.types...),
		}
		multiple := oneOf(w, 1, 8, 32)
		channels := func() int { return op.RoundUp(op.RoundUp(w.size(3, w.channels), multiple), c.Groups) }
		c.In, c.Out, c.Padding = channels(), channels(), c.Filter/2
		if c.Filter > 1 && w.IntN(6) == 0 {
			c.Out, c.Groups = c.In, c.In
		}
		inputs, outputs := c.N*c.In*c.Size*c.Size, c.N*c.Out*c.Size*c.Size/(c.Stride*c.Stride)
		if work := outputs * c.terms(); work >= w.leastWork && work <= w.mostWork && max(inputs, outputs) <= mostElements {
			c.Copies = w.copies(c.Type, inputs+c.Out*c.terms())
			return c
		}
	}
}
