package dist

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// A Share is one rank's part of a batch.
type Share struct {
	// Indices is never empty. A rank for which the batch has no item repeats the first, with a Weight of 0.
	Indices []int
	// Weight is 1 if the batch divides evenly among the ranks. Multiply the rank's mean loss by it:
	// the mean over all ranks, of that loss and of its gradient, is then that of the whole batch.
	Weight float64
}

// Deal returns this rank's share of a batch, which all ranks must pass alike. The ranks take consecutive
// items, and the first ranks one more if some are left over. An empty batch gives the zero Share.
func (w *World) Deal(batch []int) Share {
	each, left := len(batch)/w.Size(), len(batch)%w.Size()
	start, end := w.Rank()*each+min(w.Rank(), left), (w.Rank()+1)*each+min(w.Rank()+1, left)
	switch {
	case len(batch) == 0:
		return Share{}
	case start == end:
		return Share{Indices: batch[:1:1]}
	}
	return Share{batch[start:end:end], float64((end-start)*w.Size()) / float64(len(batch))}
}

// A Sampler cuts a data set into batches, and deals each out. It stands for PyTorch's DistributedSampler, but its
// batches are those of all ranks together. So they do not depend on the number of ranks, and each item counts once.
type Sampler struct {
	world            *World
	items, batchSize int
	options          SamplerOptions
}

// SamplerOptions changes the batches of a [Sampler]. All ranks must give the same.
type SamplerOptions struct {
	Seed    uint64 // decides each epoch's order, together with the epoch's number
	InOrder bool   // turns shuffling off
	// DropLast leaves out a last batch that is not full. A rank's shares then all have one length and one weight, as a graph needs.
	DropLast bool
}

// NewSampler returns a sampler of the indices from 0 up to items. The batch size counts the items of all ranks.
func NewSampler(w *World, items, batchSize int, options SamplerOptions) (*Sampler, error) {
	switch {
	case items < 1 || batchSize < 1:
		return nil, fmt.Errorf("dist: a sampler needs at least one item and a positive batch size, not %d and %d", items, batchSize)
	case options.DropLast && items < batchSize:
		return nil, fmt.Errorf("dist: with DropLast, %d items make no batch of %d", items, batchSize)
	}
	return &Sampler{w, items, batchSize, options}, nil
}

// Epoch returns this rank's share of each batch of an epoch. Every rank gets the same number of shares.
func (sp *Sampler) Epoch(epoch int) (shares []Share) {
	order := make([]int, sp.items)
	for i := range order {
		order[i] = i
	}
	if !sp.options.InOrder {
		rand.New(rand.NewPCG(sp.options.Seed, uint64(epoch)+1)).Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	}
	for batch := range slices.Chunk(order, sp.batchSize) {
		if len(batch) == sp.batchSize || !sp.options.DropLast {
			shares = append(shares, sp.world.Deal(batch))
		}
	}
	return shares
}
