package main

import (
	"math"

	"github.com/tenon/tenon/internal/cpu/blocks/panel"
)

// An arithmetic is a way to multiply int8.
type arithmetic int

const (
	byQuads     arithmetic = iota // with dot products of four bytes
	byBytePairs                   // with a group's sums in int16, for fields of up to 6 bits
	byWordPairs                   // with both operands as int16, since pairs of whole bytes would saturate
)

// A method is how a kernel multiplies a layout's fields. On x86 those must be unsigned, or else words.
type method struct {
	arithmetic arithmetic
	// centred starts each sum from a record's start, so that it is the sum for the fields less their centre.
	centred bool
	// remainder is what those still lack to be codes.
	remainder int
}

func (m method) recordBytes() int {
	if m.arithmetic == byWordPairs {
		return panel.WordRecordBytes
	}
	return panel.ByteRecordBytes
}

func (l level) arithmetic(layout panel.Layout) arithmetic {
	switch {
	case l.hasDots || l.isARM:
		return byQuads
	case spansByte(layout):
		return byWordPairs
	}
	return byBytePairs
}

// centre is the number that a record's starts take from each field, for groups of a length. For pairs of bytes,
// it is the largest distance from the centre at which the half of a group that an int16 adds up still fits it.
// Such a sum may wrap around on its way, and still ends right.
func (l level) centre(groupLength int) int {
	if l.hasDots {
		return 128
	}
	return 512 / groupLength
}

// overflows reports whether a group's sums need centring to fit an int16.
func (l level) overflows(layout panel.Layout) bool {
	return l.arithmetic(layout) == byBytePairs && (1<<layout.Bits-1)*127*layout.GroupLength/2 > math.MaxInt16
}

// directMethod is the method for a layout's fields as they are stored.
func (l level) directMethod(layout panel.Layout) method {
	m := method{arithmetic: l.arithmetic(layout), remainder: lowestCode(layout)}
	switch centre := l.centre(layout.GroupLength); {
	case l.isARM && spansByte(layout):
		m.remainder = 0
	case l.isARM || m.arithmetic == byWordPairs:
	case m.remainder == -centre || l.overflows(layout):
		m.centred, m.remainder = true, m.remainder+centre
	}
	return m
}

// widenedMethod is the method for a layout's widened fields. It has no remainder, as widening
// makes up for that: it adds a bias to the fields, or a shift times the scales to the minima.
func (l level) widenedMethod(layout panel.Layout) (m method, bias, shift int) {
	m.arithmetic = l.arithmetic(layout)
	lowest, centre := lowestCode(layout), l.centre(layout.GroupLength)
	switch {
	case l.isARM || m.arithmetic == byWordPairs:
		bias = lowest
	case !layout.HasMinima:
		m.centred, bias = true, lowest+centre
	case l.overflows(layout):
		m.centred, shift = true, lowest+centre
	default:
		shift = lowest
	}
	return m, bias, shift
}
