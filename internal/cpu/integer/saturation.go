package integer

import (
	"math"
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// VPMADDUBSW adds two products of bytes into an int16, and the kernels add up a run of several such steps before they
// widen the sum. That is exact if the positive weights of a run, and its negative ones, each total little enough.
// Packing cuts the weights down to that limit, and puts what it cuts off into extra steps, which are rare for most filters.
// Where they would not be, the inputs are narrowed to 7 bits, which doubles the limit; see outliers.go.
// A small filter may instead be widened to int16, whose products are slower but cannot saturate.

// A strategy is how a filter avoids saturation.
type strategy struct {
	header
	run int
}

// allowance is that of a whole run.
func (s strategy) allowance() allowance {
	if s.narrow {
		return allowance{math.MaxInt16 / 128, -math.MinInt16 / 128}
	}
	return allowance{math.MaxInt16 / 255, -math.MinInt16 / 255}
}

// cost estimates the cycles for one vector of one step, if there are so many extra steps for each.
func (p *plan) cost(s strategy, extras float64) float64 {
	cycles := 0.7 + 0.45/float64(s.run)
	if s.widened {
		return 1.3
	} else if s.run <= len(p.kernels.shortRuns) {
		cycles = [...]float64{1: 1.05, 2: 0.87}[s.run]
	}
	if s.narrow { // The outliers take some time to add, and to list.
		cycles += 0.05 + (8+250/float64(p.InChannels))/float64(p.OutChannels) + 5/float64(p.stepCount)
	}
	return cycles + 1.4*extras
}

// chooseStrategy tries each strategy on a few stretches of steps, from all over the filter.
func (p *plan) chooseStrategy(packed, original backend.Ptr) (best strategy) {
	const stretches, mostSteps = 9, 48
	var samples [][]int8
	t, steps, vectors, least := p.tile(packed, 0), min(p.stepCount, mostSteps), p.width/p.kernels.lanes, math.Inf(1)
	for i := range min(stretches, p.tiles*op.CeilDiv(p.stepCount, steps)) {
		t.read(original, i*max(p.tiles/stretches, 1)%p.tiles)
		first := i * (p.stepCount - steps) / (stretches - 1)
		samples = append(samples, slices.Clone(t.weights()[first*4*p.width:][:steps*4*p.width]))
	}
	if best = (strategy{header{narrow: p.mayNarrow}, 1}); p.mayWiden {
		best.header = header{widened: true}
		least = p.cost(best, 0)
	}
	for _, narrow := range slices.Compact([]bool{false, p.mayNarrow}) {
		for _, run := range []int{1, 2, 3, 4, 6, 8, 16} {
			s, extras := strategy{header{narrow: narrow}, run}, 0
			for _, sample := range samples {
				weights := slices.Clone(sample)
				for vector := range vectors {
					t.trim(weights, vector, s, func(int, []int8) { extras++ })
				}
			}
			share := float64(extras) / float64(len(samples)*steps*vectors)
			if 1.5*share*float64(p.stepCount*vectors) > float64(p.mostExtras) { // Some tiles have more than the samples.
				break
			} else if cost := p.cost(s, share); cost < least {
				best, least = s, cost
			}
		}
	}
	return best
}

// trim cuts one vector of some steps down to a strategy's limit, and calls extra with each step that makes up for it.
func (t tile) trim(weights []int8, vector int, s strategy, extra func(step int, weights []int8)) {
	const mostBytes = 64
	var rest, part [mostBytes]int8
	var room [mostBytes / 2]allowance
	size, whole := 4*t.kernels.lanes, s.allowance()
	for step := range len(weights) / (4 * t.width) {
		if step%s.run == 0 {
			for i := range room[:size/2] {
				room[i] = whole
			}
		}
		for isCut := cut(weights[step*4*t.width+vector*size:][:size], rest[:size], room[:size/2]); isCut; {
			var own [mostBytes / 2]allowance
			for i := range own {
				own[i] = strategy{}.allowance() // Extra steps read the inputs as they are.
			}
			part = rest
			isCut = cut(part[:size], rest[:size], own[:size/2])
			extra(step, part[:size])
		}
	}
}

// An allowance is how much more of positive and of negative weights an int16 has room for.
type allowance struct{ above, below int32 }

// cut keeps of each pair of weights what its allowance has room for, and writes the rest. It reports whether there is any.
func cut(weights, rest []int8, room []allowance) bool {
	var differs int32
	for i, weight := range weights {
		r, w := &room[i/2], int32(weight)
		kept := min(max(w, -r.below), r.above)
		r.above, r.below = r.above-max(kept, 0), r.below+min(kept, 0)
		weights[i], rest[i], differs = int8(kept), int8(w-kept), differs|(w-kept)
	}
	return differs != 0
}

// balance makes a tile that has just been read safe under a strategy. It reports false if the extra steps do not fit.
func (t tile) balance(s strategy) bool {
	h, count, lanes := t.header(), 0, t.kernels.lanes
	if h.run = int32(s.run); s.widened {
		for i, w := range slices.Clone(t.weights()) {
			*t.word(i) = int16(w)
		}
		return true
	}
	for vector := range t.width / lanes {
		t.trim(t.weights(), vector, s, func(step int, weights []int8) {
			if count++; count > t.mostExtras {
				return
			}
			h.extras[vector]++
			t.extraIndices()[count-1] = uint32(step)
			copy(t.extraWeights()[(count-1)*4*lanes:], weights)
			for i, w := range weights {
				t.keptSums()[vector*lanes+i/4] -= int32(w)
			}
		})
	}
	return count <= t.mostExtras
}

// word returns where a widened tile has the weight that would otherwise be its i-th.
func (t tile) word(i int) *int16 {
	step, channel, term := i/4/t.width, i/4%t.width, i%4
	return (*int16)(t.weightsAt().Add(((2*step+term/2)*t.width+channel)*4 + term%2*2).Host())
}

// wholeWeights returns the tile's weights as they were read.
func (t tile) wholeWeights(widened bool) []int8 {
	weights, size, next := slices.Clone(t.weights()), 4*t.kernels.lanes, 0
	for i := 0; widened && i < len(weights); i++ {
		weights[i] = int8(*t.word(i))
	}
	for vector, count := range t.header().extras {
		for range count {
			to := weights[int(t.extraIndices()[next])*4*t.width+vector*size:]
			for i, w := range t.extraWeights()[next*size:][:size] {
				to[i] += w
			}
			next++
		}
	}
	return weights
}

// addExtras adds a tile's extra steps to the sums of count pixels, and perhaps some more.
func (j *job) addExtras(t tile, patch unsafe.Pointer, at, count, column int) {
	lanes, next := j.kernels.lanes, 0
	for vector, extras := range &t.header().extras {
		if extras > 0 {
			j.kernels.correct(correction{
				patch: patch, places: &j.places[at], groups: op.CeilDiv(count, groupPixels), steps: &j.steps[0], indices: &t.extraIndices()[next],
				count: int(extras), weights: unsafe.Pointer(&t.extraWeights()[next*4*lanes]), sums: &j.sums[0][column+vector*lanes],
			})
			next += int(extras)
		}
	}
}
