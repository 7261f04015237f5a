package lm

import (
	"cmp"
	"fmt"

	"github.com/tenon/tenon"
)

// A loadPlan lists a decoder's weights, so that all are checked before any is read.
type loadPlan struct {
	source   *source
	decoder  *decoder
	format   tenon.BlockFormat // that float matrices are rounded to, if any
	matrices []plannedMatrix
	vectors  []plannedVector
	err      error
}

// A part is a named stretch of a matrix's rows, or of a vector's elements.
type part struct {
	name string
	rows int
}

type plannedMatrix struct {
	into    **tenon.BlockMatrix
	columns int
	names   []string
	parts   []tenon.BlockRows
}

// A plannedVector has its values, or the parts that they are read from, with an offset to add.
type plannedVector struct {
	into   **tenon.Tensor
	length int
	values []float32
	parts  []part
	offset float32
}

// planDecoder checks a source's tensors against its settings. The decoder has its weights once the plan has loaded them.
func planDecoder(src *source, o *loadOptions, onCPU bool) (*decoder, *loadPlan, error) {
	d, names := &decoder{config: src.config, layers: make([]layer, len(src.config.windows))}, &src.names
	p := &loadPlan{source: src, decoder: d, format: o.format}
	p.matrix(&d.embedding, d.width, part{names.embedding, d.vocabulary})
	if !d.tied {
		p.matrix(&d.output, d.width, part{names.output, d.vocabulary})
	}
	if output := p.matrices[len(p.matrices)-1].parts; output[0].Format == "Q4_0" && isFloat(output[0].From) {
		output[0].Format = "Q8_0"
	}
	p.norm(&d.finalNorm, part{names.finalNorm, d.width})
	p.vectors = append(p.vectors, plannedVector{into: &d.frequencies, length: len(d.rotary), values: d.rotary})
	if r := d.windowRotary; r != nil {
		p.vectors = append(p.vectors, plannedVector{into: &d.windowFrequencies, length: len(*r), values: *r})
	}
	for i := range d.layers {
		p.layer(&d.layers[i], fmt.Sprint(names.layer, i, "."))
	}
	if err := cmp.Or(p.err, src.refuseUnclaimed()); err != nil {
		return nil, nil, err
	}
	p.choosePrecision(o.fullPrecision, onCPU)
	return d, p, nil
}

func (p *loadPlan) layer(l *layer, prefix string) {
	c, names := &p.source.config, &p.source.names
	named := func(name string, rows int) part { return part{prefix + name, rows} }
	linear := func(into *linear, hasBias bool, columns int, parts ...part) {
		if p.matrix(&into.weight, columns, parts...); hasBias {
			p.vector(&into.bias, ".bias", 0, parts...)
		}
	}
	queries, keys := c.heads*c.headWidth, c.keyHeads*c.headWidth
	p.norm(&l.attentionNorm, named(names.attentionNorm, c.width))
	linear(&l.qkv, c.qkvBias, c.width, named(names.query, queries), named(names.key, keys), named(names.value, keys))
	linear(&l.attentionOutput, c.outputBias, queries, named(names.attentionOutput, c.width))
	p.norm(&l.feedForwardNorm, named(names.feedForwardNorm, c.width))
	linear(&l.gateAndUp, c.ffBias, c.width, named(names.gate, c.hidden), named(names.up, c.hidden))
	linear(&l.down, c.ffBias, c.hidden, named(names.down, c.width))
	if c.headNorms {
		p.norm(&l.queryNorm, named(names.queryNorm, c.headWidth))
		p.norm(&l.keyNorm, named(names.keyNorm, c.headWidth))
	}
	if c.resultNorms {
		p.norm(&l.attentionResultNorm, named(names.attentionResultNorm, c.width))
		p.norm(&l.feedForwardResultNorm, named(names.feedForwardResultNorm, c.width))
	}
}

func (p *loadPlan) matrix(into **tenon.BlockMatrix, columns int, parts ...part) {
	m := plannedMatrix{into: into, columns: columns}
	for _, part := range parts {
		name := part.name + ".weight"
		p.err = cmp.Or(p.err, p.source.claim(name, part.rows, columns))
		stored := p.source.tensors[name].format
		rows := tenon.BlockRows{Format: stored, From: stored, Rows: part.rows}
		if isFloat(stored) {
			rows.Format = cmp.Or(p.format, stored)
		}
		m.names, m.parts = append(m.names, name), append(m.parts, rows)
	}
	p.matrices = append(p.matrices, m)
}

func (p *loadPlan) norm(into **tenon.Tensor, weight part) {
	p.vector(into, ".weight", p.source.config.normOffset, weight)
}

func (p *loadPlan) vector(into **tenon.Tensor, suffix string, offset float32, parts ...part) {
	v := plannedVector{into: into, offset: offset}
	for _, part := range parts {
		part.name += suffix
		p.err = cmp.Or(p.err, p.source.claim(part.name, part.rows))
		v.parts, v.length = append(v.parts, part), v.length+part.rows
	}
	p.vectors = append(p.vectors, v)
}

// choosePrecision picks the types of the activations and the cache.
func (p *loadPlan) choosePrecision(full, onCPU bool) {
	allFloat, allWide := true, true
	for _, m := range p.matrices {
		for _, part := range m.parts {
			allFloat, allWide = allFloat && isFloat(part.Format), allWide && part.Format == "F32"
		}
	}
	switch d := p.decoder; {
	case full || allWide || allFloat && onCPU:
		d.activationType, d.cacheType, d.exact = tenon.Float32, tenon.Float32, true
	case onCPU:
		d.activationType, d.cacheType = tenon.Float32, tenon.Float16
	default:
		d.activationType, d.cacheType = tenon.BFloat16, tenon.BFloat16
	}
}

// load streams the weights to the device.
func (p *loadPlan) load(s *tenon.Scope) (err error) {
	d := p.decoder
	for _, m := range p.matrices {
		for i, name := range m.names {
			if m.parts[i].Data, err = p.source.raw(name); err != nil {
				return err
			}
		}
		w := tenon.NewBlockMatrix(s, m.columns, m.parts...)
		*m.into, d.held, d.bytes = w, append(d.held, w), d.bytes+w.Bytes()
	}
	if d.tied {
		d.output = d.embedding
	}
	return p.loadVectors(s)
}

// loadVectors makes all vectors views of one tensor, as each separate tensor adds to the cost of a replay.
func (p *loadPlan) loadVectors(s *tenon.Scope) error {
	const alignment = 16 // elements
	var all []float32
	starts := make([]int, len(p.vectors))
	for i, v := range p.vectors {
		starts[i] = len(all)
		all = append(all, make([]float32, roundUp(v.length, alignment))...)
		values := all[starts[i]:]
		copy(values, v.values)
		for _, part := range v.parts {
			if err := p.source.readVector(values[:part.rows], part.name); err != nil {
				return err
			}
			for j := range part.rows {
				values[j] += v.offset
			}
			values = values[part.rows:]
		}
	}
	d, whole := p.decoder, tenon.FromSlice(s, all)
	for i, v := range p.vectors {
		*v.into = s.Keep(s.Slice(whole, 0, starts[i], starts[i]+v.length))
		d.held = append(d.held, *v.into)
	}
	d.bytes += 4 * len(all)
	return nil
}

func ceilDiv(n, step int) int { return (n + step - 1) / step }

func roundUp(n, step int) int { return ceilDiv(n, step) * step }
