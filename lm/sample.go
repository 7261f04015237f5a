package lm

import (
	"math"
	"slices"
)

// A sampler picks one request's tokens. It adds Gumbel noise to the logits and takes the best. The noise depends only on
// the seed, the number of the token in the text, and the id, so a small change to the logits seldom changes the pick.
//
// With top-k, the device finds the largest logits, and the host does the rest. Otherwise the device finds the best of all tokens.
// If top-p or min-p excludes that one, the device looks again among those with larger logits. Neither way sorts the vocabulary.
type sampler struct {
	generation
	count int // of the tokens that were sampled
	// seen lists each token of the text once, if there is a repetition penalty.
	seen   []int32
	isSeen map[int]bool
}

// These stand in the place of a token.
const (
	notFinite = -1 - iota
	rejected
)

func newSampler(g generation, prompt []int, vocabulary int) *sampler {
	p := &sampler{generation: g}
	if p.topK == 1 || p.topP == 0 || p.minP == 1 || p.temperature < 1e-20 {
		p.temperature = 0
	}
	if p.topK >= vocabulary {
		p.topK = 0
	}
	if p.penalty != 1 {
		p.isSeen = map[int]bool{}
		for _, id := range prompt {
			p.see(id)
		}
	}
	return p
}

func (p *sampler) usesTop() bool { return p.temperature > 0 && p.topK > 0 }

func (p *sampler) isFiltered() bool { return p.temperature > 0 && (p.topP < 1 || p.minP > 0) }

func (p *sampler) see(id int) {
	if p.isSeen != nil && !p.isSeen[id] {
		p.isSeen[id], p.seen = true, append(p.seen, int32(id))
	}
}

// accept adds a token to the text, and says whether that ends it.
func (p *sampler) accept(token int) End {
	p.see(token)
	if p.count++; slices.Contains(p.stopTokens, token) {
		return EndStopToken
	} else if p.count == p.maxTokens {
		return EndMaxTokens
	}
	return 0
}

// scramble is the SplitMix64 generator's step, which turns similar numbers into unrelated ones.
func scramble(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// draw returns the random bits for the next token.
func (p *sampler) draw() uint64 { return scramble(scramble(p.seed) + uint64(p.count)) }

// describe fills in the sampler's rows of a step's input.
func (p *sampler) describe(settings []float32, seen []int32) {
	draw := p.draw()
	settings[firstDrawSetting], settings[secondDrawSetting] = float32(draw>>(64-drawBits)), float32(draw%(1<<drawBits))
	settings[temperatureSetting], settings[floorSetting] = float32(p.temperature), float32(math.Inf(-1))
	settings[topPSetting], settings[penaltySetting] = float32(p.topP), float32(p.penalty)
	for i := copy(seen, p.seen); 0 < i && i < len(seen); i++ {
		seen[i] = p.seen[0]
	}
}

func isFinite(x float32) bool { return x-x == 0 }

// pick returns the token for a row of findings. If that is rejected, only logits above the floor can be accepted.
func (p *sampler) pick(findings []float32, h samplingShape) (token int, floor float32) {
	if p.usesTop() {
		return p.pickFromTop(findings[findingCount:][:p.topK], findings[findingCount+h.top:]), 0
	}
	token, best := int(findings[bestIDFinding]), findings[bestLogitFinding]
	if !isFinite(best) {
		return notFinite, 0
	} else if !p.isFiltered() || best == findings[largestFinding] {
		return token, 0
	}
	lowest := p.lowestLogit(findings[largestFinding])
	if best >= lowest && (p.topP == 1 || findings[excessFinding] < 0) {
		return token, 0
	}
	return rejected, max(best, math.Nextafter32(lowest, float32(math.Inf(-1))))
}

// lowestLogit returns the lowest logit that min-p allows.
func (p *sampler) lowestLogit(largest float32) float32 {
	return float32(float64(largest) + p.temperature*math.Log(p.minP))
}

// pickFromTop applies top-p and min-p to the largest logits, which are in descending order, and draws from the rest.
func (p *sampler) pickFromTop(logits, ids []float32) int {
	if !isFinite(logits[0]) {
		return notFinite
	}
	weight := func(logit float32) float64 { return math.Exp(float64(logit-logits[0]) / p.temperature) }
	left := math.Inf(1) // of top-p's share of the weight
	if p.topP < 1 {
		left = 0
		for _, logit := range logits {
			left += p.topP * weight(logit)
		}
	}
	// Dividing each weight by an exponential draw is the same as adding Gumbel noise to its logarithm.
	token, best, lowest, draw := 0, -1.0, p.lowestLogit(logits[0]), p.draw()
	for i := 0; i < len(logits) && left > 0 && logits[i] >= lowest; i++ {
		w, uniform := weight(logits[i]), (float64(scramble(draw+uint64(ids[i]))>>12)+0.5)/(1<<52)
		if score := w / -math.Log(uniform); score > best {
			token, best = int(ids[i]), score
		}
		left -= w
	}
	return token
}
