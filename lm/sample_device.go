package lm

import (
	"math/rand/v2"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
)

// A samplingShape says what the device finds in each row of logits. It covers the needs of all the step's samplers.
type samplingShape struct {
	best     bool // the token with the best score
	noisy    bool // a score is the logit plus noise, and not the logit alone
	filtered bool // what top-p and min-p need to judge the best token
	top      int  // so many of the largest logits
	seen     int  // the length of a row's list of penalised tokens
}

func shapeOf(samplers []*sampler, vocabulary int) (h samplingShape) {
	const shortestSeen = 256
	for _, p := range samplers {
		switch {
		case p == nil:
			continue
		case p.usesTop():
			h.top = max(h.top, min(nextPowerOfTwo(p.topK), vocabulary))
		default:
			h.best, h.noisy, h.filtered = true, h.noisy || p.temperature > 0, h.filtered || p.isFiltered()
		}
		if len(p.seen) > 0 {
			h.seen = max(h.seen, shortestSeen, nextPowerOfTwo(len(p.seen)))
		}
	}
	return h
}

func (h samplingShape) hasSettings() bool { return h.noisy || h.seen > 0 }

// The columns of a step's settings, which have a row for each sequence.
const (
	temperatureSetting = iota
	firstDrawSetting
	secondDrawSetting
	floorSetting // only logits above it can win
	topPSetting
	penaltySetting
	settingCount
)

// The columns of the findings. The largest logits follow them, and then their ids. float32 holds every id exactly.
const (
	bestIDFinding = iota
	bestLogitFinding
	largestFinding
	excessFinding // the weight of all larger logits than the best token's, less top-p's share of the whole weight
	findingCount
)

// noise gives each token of a row its own random number, from only two that are drawn for the row: the fraction of
// first·draw + second·otherDraw. The tables are fixed random fractions, and the draws are integers of drawBits.
// So one kernel serves rows with different seeds, and no row's numbers depend on its place in the batch.
type noise struct{ first, second *tenon.Tensor }

const drawBits = 20

func newNoise(s *tenon.Scope, vocabulary int) *noise {
	random, fractions := rand.New(rand.NewPCG(1, 2)), make([]float64, vocabulary)
	table := func() *tenon.Tensor {
		for i := range fractions {
			fractions[i] = random.Float64()
		}
		return tenon.FromSlice(s, fractions)
	}
	first, second := table(), table()
	return &noise{s.Keep(first), s.Keep(second)}
}

var (
	penaltyKernel = fuse.MustParse("where(x < 0, x * penalty, x / penalty)", "x", "penalty")
	// uniformKernel is apart from scoreKernel, as float64 would make the logarithms slow.
	uniformKernel = fuse.MustParse("sum = first * draw + second * otherDraw; float32(sum - floor(sum))", "first", "draw", "second", "otherDraw")
	// scoreKernel adds Gumbel noise, after which the best score is a draw from the softmax. The clamp keeps the noise finite.
	scoreKernel  = fuse.MustParse("where(x <= lowest, -inf, x - temperature * log(-log1p(-clamp(u, 1e-10, 0.99999994))))", "x", "u", "temperature", "lowest")
	excessKernel = fuse.MustParse("exp((x - largest) / temperature) * where(x > best, 1 - share, -share)", "x", "largest", "temperature", "best", "share")
)

func column(s *tenon.Scope, x *tenon.Tensor, i int) *tenon.Tensor { return s.Slice(x, 1, i, i+1) }

// penalise applies each row's repetition penalty to the tokens in its list. A token may be listed many times.
func penalise(s *tenon.Scope, logits, seen, settings *tenon.Tensor) *tenon.Tensor {
	return s.Scatter(logits, seen, penaltyKernel.Apply(s, s.GatherElements(logits, seen, 1), column(s, settings, penaltySetting)), 1)
}

// find returns a row of findings for each row of logits. Those that the shape does not ask for may hold anything.
// A NaN counts as the largest value, so it always shows in them.
func (h samplingShape) find(s *tenon.Scope, logits, settings *tenon.Tensor, n *noise) *tenon.Tensor {
	findings := s.Empty(tenon.Float32, logits.Dim(0), findingCount+2*h.top)
	put := func(at int, x *tenon.Tensor) { s.Copy(s.Slice(findings, 1, at, at+x.Dim(1)), x) }
	setting := func(i int) *tenon.Tensor { return column(s, settings, i) }
	if h.top > 0 {
		values, ids := s.TopK(logits, h.top, 1)
		put(findingCount, values)
		put(findingCount+h.top, ids)
	}
	if !h.best {
		return findings
	}
	scores := logits
	if h.noisy {
		uniform := uniformKernel.Apply(s, n.first, setting(firstDrawSetting), n.second, setting(secondDrawSetting))
		scores = scoreKernel.Apply(s, logits, uniform, setting(temperatureSetting), setting(floorSetting))
	}
	id := s.Reshape(s.ArgMax(scores, 1), -1, 1)
	best := s.GatherElements(logits, id, 1)
	put(bestIDFinding, id)
	put(bestLogitFinding, best)
	if h.filtered {
		largest := s.Reshape(s.Max(logits, 1), -1, 1)
		excess := s.Sum(excessKernel.Apply(s, logits, largest, setting(temperatureSetting), best, setting(topPSetting)), 1)
		put(largestFinding, largest)
		put(excessFinding, s.Reshape(excess, -1, 1))
	}
	return findings
}
