package lm

import (
	"context"
	"math/bits"
	"slices"

	"github.com/tenon/tenon"
)

// A runner runs steps on the device, each as one replay of a graph.
type runner struct {
	device  *tenon.Device
	decoder *decoder
	onCPU   bool
	// These limit the sequences in a step, and the positions whose logits one step returns.
	maxSequences, maxLogitRows int

	graphs []stepGraph // the most recently used is last
	// logits keeps a step's logits for reading afterwards. It and noise are made when they are first needed.
	logits *tenon.Tensor
	noise  *noise

	// The step at hand.
	shape    stepShape
	input    []int32
	settings []float32
	samplers []*sampler // for each sequence; nil if it samples nothing
	tokens   int        // of each sequence, without padding

	// The results of the last step.
	picks      []int
	downloaded []float32
}

// A stepShape has all that distinguishes one graph from another. Its sizes include padding.
type stepShape struct {
	sequences, tokens, table int
	positions                positions
	sampling                 samplingShape
}

// positions says whose logits a step computes.
type positions uint8

const (
	noPosition positions = iota
	lastPosition
	everyPosition
)

type stepGraph struct {
	shape stepShape
	graph *tenon.Graph
}

const maxGraphs = 32

func newRunner(dev *tenon.Device, d *decoder) *runner {
	rowsWithin := func(bytes int) int {
		for _, rows := range []int{64, 48, 32, 24, 16} {
			if rows*d.vocabulary*4 <= bytes {
				return rows
			}
		}
		return 8
	}
	return &runner{device: dev, decoder: d, onCPU: dev.Name() == "cpu", maxSequences: rowsWithin(16<<20 + d.bytes/64), maxLogitRows: rowsWithin(16 << 20)}
}

func nextPowerOfTwo(n int) int { return 1 << bits.Len(uint(n-1)) }

// padded rounds a count up to one of 1, 2, 4, 8, 16, 24, 32, 48, 64, 96 and so on, so that few graphs serve all steps.
// On the CPU, recording another graph costs less than computing the padding.
func (r *runner) padded(count int) int {
	switch power := nextPowerOfTwo(count); {
	case r.onCPU:
		return count
	case count > 16 && count <= power/4*3:
		return power / 4 * 3
	default:
		return power
	}
}

// The sections of a step's input, which is uploaded as one vector.
const (
	tokenSection = iota
	positionSection
	tableSection
	lengthSection
	countSection
	wantedSection
	seenSection
	sectionCount
)

// sections returns the start and end of each section. Each start is aligned.
func (h *stepShape) sections() (bounds [sectionCount][2]int) {
	const alignment = 4
	start := 0
	for i, length := range [sectionCount]int{
		tokenSection: h.sequences * h.tokens, positionSection: h.sequences * h.tokens, tableSection: h.sequences * h.table,
		lengthSection: h.sequences, countSection: h.sequences, wantedSection: 1, seenSection: h.sequences * h.sampling.seen,
	} {
		bounds[i] = [2]int{start, start + length}
		start += roundUp(length, alignment)
	}
	return bounds
}

// prepare sets up a step that adds so many of each request's pending tokens. It copies all that run needs from their histories.
func (r *runner) prepare(requests []*request, tokens int) {
	const shortestTable = 64
	h := stepShape{sequences: r.padded(len(requests)), tokens: r.padded(tokens), table: shortestTable}
	r.tokens, r.samplers = tokens, zeroed(r.samplers, len(requests))
	for i, q := range requests {
		h.table = max(h.table, nextPowerOfTwo(ceilDiv(len(q.history.tokens)+h.tokens, pageLength)))
		if q.logits {
			h.positions = everyPosition
		} else if len(q.pending) == tokens {
			h.positions, r.samplers[i] = lastPosition, q.sampler
		}
	}
	h.sampling = shapeOf(r.samplers, r.decoder.vocabulary)
	bounds := h.sections()
	r.shape, r.input = h, zeroed(r.input, bounds[sectionCount-1][1])
	r.settings = zeroed(r.settings, h.sequences*settingCount)
	row := func(section, i, length int) []int32 { return r.input[bounds[section][0]+i*length:][:length] }
	for i, q := range requests {
		length := len(q.history.tokens)
		ids, places := row(tokenSection, i, h.tokens), row(positionSection, i, h.tokens)
		for j, id := range q.pending[:tokens] {
			ids[j], places[j] = int32(id), int32(length+j)
		}
		copy(row(tableSection, i, h.table), q.history.pages)
		row(lengthSection, i, 1)[0], row(countSection, i, 1)[0] = int32(length), int32(tokens)
		if p := r.samplers[i]; p != nil {
			p.describe(r.settings[i*settingCount:], row(seenSection, i, h.sampling.seen))
		}
	}
	row(wantedSection, 0, 1)[0] = int32(tokens - 1)
}

// zeroed returns so many zeros, in buffer's memory if that has room.
func zeroed[T any](buffer []T, length int) []T {
	return append(buffer[:0], make([]T, length)...)
}

// run runs the step that was prepared, and waits for it.
func (r *runner) run(ctx context.Context, cache []*tenon.Tensor) error {
	defer clear(r.samplers)
	return r.device.Infer(ctx, func(s *tenon.Scope) error {
		inputs := append(make([]*tenon.Tensor, 0, 2), tenon.FromSlice(s, r.input))
		if r.shape.sampling.hasSettings() {
			inputs = append(inputs, tenon.FromSlice(s, r.settings, -1, settingCount))
		}
		outputs := s.Replay(r.graph(s, cache, inputs), inputs...)
		if r.shape.positions == everyPosition {
			r.downloaded = tenon.ToSlice[float32](s, s.Slice(r.logits, 0, 0, r.tokens))
		} else if len(outputs) > 0 {
			r.pickTokens(s, outputs[0])
		}
		return nil
	})
}

// graph returns the graph for the step's shape, and records it if need be.
func (r *runner) graph(s *tenon.Scope, cache, inputs []*tenon.Tensor) *tenon.Graph {
	h := r.shape
	for i, g := range slices.Backward(r.graphs) {
		if g.shape == h {
			r.graphs = append(slices.Delete(r.graphs, i, i+1), g)
			return g.graph
		}
	}
	if r.logits == nil && h.keepsLogits() {
		r.logits = s.Keep(s.Empty(tenon.Float32, r.maxSequences, r.decoder.vocabulary))
	}
	if r.noise == nil && h.sampling.noisy {
		r.noise = newNoise(s, r.decoder.vocabulary)
	}
	graph := s.Capture(func(s *tenon.Scope, inputs ...*tenon.Tensor) []*tenon.Tensor { return r.record(s, h, cache, inputs) }, inputs...)
	// A graph takes its memory at its first replay, so older ones can make room for it now.
	room, kept := 48<<20+r.decoder.bytes/32-graph.Bytes(), len(r.graphs)
	for ; kept > 0 && len(r.graphs)-kept < maxGraphs-1; kept-- {
		if room -= r.graphs[kept-1].graph.Bytes(); room < 0 && kept < len(r.graphs) {
			break // The last one always stays, as a prompt's pieces take turns with decoding steps.
		}
	}
	for _, g := range r.graphs[:kept] {
		g.graph.Free()
	}
	r.graphs = append(slices.Delete(r.graphs, 0, kept), stepGraph{h, graph})
	return graph
}

func (h *stepShape) keepsLogits() bool { return h.positions == everyPosition || h.sampling.filtered }

// record gives the operators of a step. Its output, if it samples, has a row of findings for each sequence.
func (r *runner) record(s *tenon.Scope, h stepShape, cache, inputs []*tenon.Tensor) []*tenon.Tensor {
	bounds := h.sections()
	section := func(i int, shape ...int) *tenon.Tensor {
		return s.Reshape(s.Slice(inputs[0], 0, bounds[i][0], bounds[i][1]), shape...)
	}
	b := batch{
		tokens: section(tokenSection, h.sequences, h.tokens), positions: section(positionSection, h.sequences, h.tokens),
		table: section(tableSection, h.sequences, h.table), lengths: section(lengthSection, h.sequences), counts: section(countSection, h.sequences),
	}
	if h.positions == lastPosition && h.tokens > 1 {
		b.wanted = section(wantedSection, 1)
	}
	logits := r.decoder.forward(s, b, cache, h.positions != noPosition)
	var settings *tenon.Tensor
	if h.sampling.hasSettings() {
		settings = inputs[1]
	}
	if h.sampling.seen > 0 {
		logits = penalise(s, logits, section(seenSection, h.sequences, h.sampling.seen), settings)
	}
	if h.keepsLogits() {
		s.Copy(s.Slice(r.logits, 0, 0, logits.Dim(0)), logits)
	}
	if !h.sampling.best && h.sampling.top == 0 {
		return nil
	}
	return []*tenon.Tensor{h.sampling.find(s, logits, settings, r.noise)}
}

// pickTokens turns the device's findings into a token for each sampler.
func (r *runner) pickTokens(s *tenon.Scope, findings *tenon.Tensor) {
	all, width := tenon.ToSlice[float32](s, findings), findings.Dim(1)
	r.picks = zeroed(r.picks, len(r.samplers))
	for i, p := range r.samplers {
		if p == nil {
			continue
		}
		token, floor := p.pick(all[i*width:][:width], r.shape.sampling)
		for again := (samplingShape{best: true, noisy: true, filtered: true}); token == rejected; {
			settings := r.settings[i*settingCount:][:settingCount]
			settings[floorSetting] = floor
			s.Nested(func(s *tenon.Scope) {
				found := again.find(s, s.Slice(r.logits, 0, i, i+1), tenon.FromSlice(s, settings, 1, -1), r.noise)
				token, floor = p.pick(tenon.ToSlice[float32](s, found), again)
			})
		}
		r.picks[i] = token
	}
}

func (r *runner) freeGraphs() {
	for _, g := range r.graphs {
		g.graph.Free()
	}
	r.graphs = nil
}

// free releases the runner's memory on the device. Later steps make it again.
func (r *runner) free() {
	r.freeGraphs()
	r.logits.Free()
	if r.noise != nil {
		r.noise.first.Free()
		r.noise.second.Free()
	}
	r.logits, r.noise = nil, nil
}
