package gpu

import (
	"cmp"
	"math"
	"slices"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

func init() {
	register(
		algorithm("decode", func(b *builder, d op.CachedAttention) error { return chooseDecodeShape(&d, b.Arch == 90).plan(b, d) }),
		algorithm("wgmma", planWgmmaPrompt),
		algorithm("mma", planMmaPrompt),
		algorithm("plain", planPlainCached),
	)
}

// cacheFaults gives the operand that is out of range for each of cache.cuh's FaultKinds.
var cacheFaults = map[int64]int{12: op.CachedCounts, 13: op.CachedLengths, 14: op.CachedTable}

// maxCachedPositions is the longest that a sequence can be. It leaves kernels room to count past the end in 32 bits.
const maxCachedPositions = 1<<31 - 1<<16

// A cacheProblem mirrors cache.cuh's Problem.
type cacheProblem struct {
	tokenStrides                           [3]int
	tableLength                            int
	pageLength, group, keyHeads            divisor
	sequences, tokens, heads, width, pages int32
	capacity, window                       int32
	pairs, interleaved                     int32
	splits                                 int32
	scale, softCap, epsilon                float32
}

// A cachePlan adds the launches that the algorithms for op.CachedAttention share.
type cachePlan struct {
	*builder
	d       *op.CachedAttention
	problem cacheProblem
	// These hold the splits' results; see cache.cuh's Results. They are null unless cache_merge follows.
	splitSums, splitNotes, splitCounts ref
}

func newCachePlan(b *builder, d *op.CachedAttention) (*cachePlan, error) {
	if d.Sequences*d.Tokens*(d.Heads+2*d.KeyHeads) > maxCachedPositions || d.PageLength > math.MaxInt32 {
		return nil, backend.Refuse("needs fewer than 2³¹ new heads, and fewer than 2³¹ positions in a page")
	}
	capacity := min(d.Capacity(), maxCachedPositions)
	return &cachePlan{builder: b, d: d, problem: cacheProblem{
		tokenStrides: d.Rows, tableLength: d.TableLength,
		pageLength: newDivisor(d.PageLength), group: newDivisor(d.Heads / d.KeyHeads), keyHeads: newDivisor(d.KeyHeads),
		sequences: int32(d.Sequences), tokens: int32(d.Tokens), heads: int32(d.Heads), width: int32(d.Width), pages: int32(min(d.Pages, math.MaxInt32)),
		capacity: int32(capacity), window: int32(min(cmp.Or(max(d.Window, 0), capacity), capacity)),
		pairs: int32(d.Pairs), interleaved: cFlag(d.Interleaved), splits: 1,
		scale: d.Scale, softCap: d.SoftCap, epsilon: d.Epsilon,
	}}, nil
}

// paddedWidth is the head size of the kernels that serve d.
func paddedWidth(d *op.CachedAttention) int { return max(1<<ceilLog2(d.Width), 64) }

// kernel returns the kernel that has a file to itself, with the defines that all of them take.
func (c *cachePlan) kernel(name string, own defines) kernel {
	own["X"], own["T"], own["DIM"], own["PADDED"] = c.d.Type, c.d.CacheType, paddedWidth(c.d), paddedWidth(c.d) != c.d.Width
	return kernel{name + ".cu", name, own}
}

func (c *cachePlan) cacheArguments() []any {
	return []any{
		operand(op.CachedKeys), operand(op.CachedValues), operand(op.CachedTable), operand(op.CachedLengths),
		operandIf(c.d.HasCounts, op.CachedCounts), faultFlag, c.problem,
	}
}

func (c *cachePlan) tokenArguments() []any {
	return []any{
		operand(op.CachedQ), operand(op.CachedK), operand(op.CachedV),
		operandIf(c.d.Normed, op.CachedQueryNorm), operandIf(c.d.Normed, op.CachedKeyNorm),
		operandIf(c.d.Pairs > 0, op.CachedCos), operandIf(c.d.Pairs > 0, op.CachedSin),
	}
}

func (c *cachePlan) resultArguments() []any {
	return []any{operand(op.CachedY), c.splitSums, c.splitNotes, c.splitCounts}
}

// resultRows counts the heads of all the new tokens.
func (c *cachePlan) resultRows() int { return c.d.Sequences * c.d.Tokens * c.d.Heads }

// limitSplits returns the splits that are wanted, but no more than the longest sequence has use for.
func (c *cachePlan) limitSplits(wanted, leastKeys int) int {
	keys := min(int(c.problem.window)+c.d.Tokens-1, int(c.problem.capacity))
	return max(min(wanted, op.CeilDiv(keys, leastKeys)), 1)
}

// reserveSplits makes room for the results of the problem's splits.
func (c *cachePlan) reserveSplits() {
	const wordBytes = 4
	if splits := int(c.problem.splits); splits > 1 {
		words := c.resultRows() * wordBytes
		c.splitSums, c.splitNotes, c.splitCounts = c.scratch(words*splits*c.d.Width), c.scratch(words*splits*2), c.scratch(words)
	}
}

// merge joins the splits that reserveSplits made room for.
func (c *cachePlan) merge() {
	if c.splitSums != (ref{}) {
		args := append(c.resultArguments(), c.resultRows(), c.d.Width, c.problem.splits)
		c.launch(c.kernel("cache_merge", defines{}), blocksOf(128, 32*c.resultRows()), args...)
	}
}

// write adds the new tokens to the cache, and returns their prepared queries, which have the given type.
func (c *cachePlan) write(queryType op.DType) ref {
	const warpHeads = 4
	d := c.d
	queries := c.scratch(c.resultRows() * d.Width * queryType.Size())
	queryWarps, keyWarps := op.CeilDiv(d.Heads, warpHeads), op.CeilDiv(d.KeyHeads, warpHeads)
	warps := queryWarps + 2*keyWarps
	args := slices.Concat(c.cacheArguments(), c.tokenArguments(), []any{queries, newDivisor(warps), newDivisor(d.Tokens), queryWarps, keyWarps})
	c.launch(c.kernel("cache_write", defines{"Q": queryType, "NORMED": d.Normed}), blocksOf(128, 32*warps*d.Sequences*d.Tokens), args...)
	return queries
}

// A cacheSchedule mirrors cache_job.cuh's Schedule.
type cacheSchedule struct {
	splits, sequences       divisor
	tiles, jobs, leastSteps int32
}

// A cacheTiling describes the jobs of a kernel that is built on cache_job.cuh.
type cacheTiling struct {
	rows, step int // of a job, and the keys that it takes at once
	resident   int // the jobs that fill a multiprocessor
	leastKeys  int // that make a split worth its cost
}

// schedule splits the keys if there are too few tiles of rows to fill the GPU.
func (c *cachePlan) schedule(t cacheTiling) cacheSchedule {
	const mostSplits = 128
	d := c.d
	tiles := op.CeilDiv(d.Tokens*d.Heads/d.KeyHeads, t.rows)
	jobs := tiles * d.Sequences * d.KeyHeads
	splits := c.limitSplits(min(t.resident*c.Multiprocessors/jobs, mostSplits), t.leastKeys)
	c.problem.splits = int32(splits)
	c.reserveSplits()
	return cacheSchedule{newDivisor(splits), newDivisor(d.Sequences), int32(tiles), int32(jobs * splits), int32(t.leastKeys / t.step)}
}

func planPlainCached(b *builder, d op.CachedAttention) error {
	c, err := newCachePlan(b, &d)
	if err != nil {
		return err
	}
	b.reluctant = tensorCacheRefusal(b.Arch, &d, cachePiece) == nil
	schedule := c.schedule(cacheTiling{rows: 4, step: 8, resident: 16, leastKeys: 16})
	queries := c.write(op.Float32)
	args := slices.Concat(c.cacheArguments(), c.resultArguments(), []any{queries, schedule})
	c.launch(c.kernel("cache_plain", defines{}), blocksOf(128, 32*int(schedule.jobs)), args...)
	c.merge()
	return nil
}

// tensorCacheRefusal says why a kernel on tensor cores, which copies runs of so many positions, cannot take d.
func tensorCacheRefusal(arch int, d *op.CachedAttention, run int) error {
	const (
		chunk      = 8
		largestCap = 256 // The error of a capped score grows with the cap.
		aligned    = 1<<op.CachedY | 1<<op.CachedKeys | 1<<op.CachedValues
	)
	switch {
	case arch < 80:
		return backend.Refuse("needs sm_80")
	case !d.CacheType.IsHalf():
		return backend.Refuse("needs a cache of float16 or bfloat16")
	case d.Width%chunk != 0 || d.Misaligned&aligned != 0:
		return backend.Refuse("needs the heads of the cache and the result to be aligned to 16 bytes")
	case d.PageLength%run != 0:
		return backend.Refuse("needs pages of a multiple of %d positions", run)
	case !(d.Scale > 0) || d.SoftCap > largestCap:
		return backend.Refuse("needs a positive scale, and no soft cap above %d", largestCap)
	}
	return nil
}

// newTensorCachePlan is newCachePlan for a kernel on tensor cores.
func newTensorCachePlan(b *builder, d *op.CachedAttention, run int) (*cachePlan, error) {
	if err := tensorCacheRefusal(b.Arch, d, run); err != nil {
		return nil, err
	}
	return newCachePlan(b, d)
}

// lineOfBlocks is a grid of so many blocks along x.
func lineOfBlocks(blocks int32, threads, sharedBytes int) grid {
	return grid{blocks: driver.Dim{int(blocks)}, threads: driver.Dim{threads}, sharedBytes: sharedBytes}
}
