package cached

import "unsafe"

// The generator reads this file for the kernels' arguments, so it imports
// nothing but unsafe. Steps and rows count bytes, and no count is 0.

// fixedRow is the floats from one query to the next, in the queries and the scores of a scoring or a mixing.
// The generator has the same number. It is no power of two, so the rows fall in different sets of the cache.
const fixedRow = 272

// A scoring gives the dot products of some queries with four keys for each of quads. Both have so many
// vectors. For each vector of a quad, it prefetches from ahead and moves that on by aheadStep.
type scoring struct {
	queries, keys, scores             unsafe.Pointer
	ahead                             uintptr
	keyRow, vectors, quads, aheadStep int
}

// A mixing sets some vectors of each query's sums to sums·keep + weights·values. Keep has a vector for
// each query. For each key, it prefetches from ahead and moves that on by aheadStep.
type mixing struct {
	weights, values, sums, keep       unsafe.Pointer
	ahead                             uintptr
	valueRow, sumRow, keys, aheadStep int
}

// A weighing takes one step of a running softmax in base 2, for columns that are one vector wide and have
// four rows for each of quads. Peaks, totals and shrinks have a vector for each column. It raises the peak to the highest
// score, replaces each score by 2^(score − peak), and sets the total to total·shrink + those weights,
// where shrink is 2^(old peak − peak).
type weighing struct {
	scores, peaks, totals, shrinks, constants unsafe.Pointer
	rowStep, columnStep, quads, columns       int
}

// A turning rotates so many vectors of adjacent pairs in place. Signs is a vector of −1 and 1 in turn.
type turning struct {
	features, cos, sin, signs unsafe.Pointer
	vectors                   int
}

// A fetching prefetches cache lines that follow one another.
type fetching struct {
	first unsafe.Pointer
	lines int
}
