package gpu

import "github.com/tenon/tenon/internal/op"

// A tileCost predicts the time of an implicit GEMM's tile. Its figures were fitted to random
// layers on an H200; on other chips they still rank the choices.
type tileCost struct {
	rows, columns int
	step          float64 // microseconds for 32 terms, on a multiprocessor that has other blocks to run
	// A block's start and end, in steps; and what a multiprocessor with few blocks cannot hide, in blocks.
	ends, idle float64
}

// A convCut is a tile and a number of parts of the terms, with the microseconds that it should take.
type convCut struct {
	tile, parts int
	time        float64
}

// chooseCut cuts the terms among blocks where the tiles alone would leave much of the GPU idle.
// Only a phase that covers the whole result can have parts.
func (b *builder) chooseCut(d *op.Conv, p *convPhase, costs []tileCost) (best convCut) {
	const shortest, mostSums = 128, 1 << 23
	const launch, secondLaunch, perSum = 1.7, 1, 1.5e-6
	rows, columns, terms := int(p.pixels), int(p.groupResult.value), int(p.terms)
	elements, most := d.Operands()[d.Result()].Len(), 1
	if rows*columns*d.Groups == elements {
		most = max(min(terms/shortest, mostSums/elements), 1)
	}
	for tile, c := range costs {
		for parts := 1; parts <= most; parts += op.CeilDiv(parts, 4) {
			blocks := op.CeilDiv(d.Groups*op.CeilDiv(rows, c.rows)*op.CeilDiv(columns, c.columns)*parts, b.Multiprocessors)
			time := launch + (float64(blocks)+c.idle)*(float64(op.CeilDiv(terms, 32*parts))+c.ends)*c.step
			if parts > 1 {
				time += secondLaunch + perSum*float64(parts*elements)
			}
			if best.parts == 0 || time < best.time {
				best = convCut{tile, parts, time}
			}
		}
	}
	return best
}

// termParts mirrors conv.cuh's Part.
type termParts struct {
	count, terms, elements int // of the result
	sums                   ref // null if there is one part
}

// cutTerms makes about so many parts, each a whole number of steps.
func (b *builder) cutTerms(d *op.Conv, p *convPhase, wanted, step int) termParts {
	parts := termParts{terms: op.RoundUp(op.CeilDiv(max(int(p.terms), 1), wanted), step), elements: d.Operands()[d.Result()].Len()}
	if parts.count = max(op.CeilDiv(int(p.terms), parts.terms), 1); parts.count > 1 {
		parts.sums = b.scratch(parts.count * parts.elements * d.Type.Wide().Size())
	}
	return parts
}

// arguments gives PARTS_PARAMETERS.
func (parts termParts) arguments() []any { return []any{parts.sums, parts.terms, parts.elements} }

// addParts adds the second stage, if there is one.
func (b *builder) addParts(d *op.Conv, p *convPhase, parts termParts) {
	if parts.count > 1 {
		b.launch(kernel{"conv_parts.cu", "conv_add_parts", convDefines(d)}, blocksOf(convThreads, parts.elements),
			epilogueArguments(d, 0, parts.sums, parts.count, parts.elements, newDivisor(d.Groups*int(p.groupResult.value)))...)
	}
}
