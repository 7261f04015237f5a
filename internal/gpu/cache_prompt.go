package gpu

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

func planMmaPrompt(b *builder, d op.CachedAttention) error {
	const step = 64
	c, err := newTensorCachePlan(b, &d, cachePiece)
	if err != nil {
		return err
	}
	b.reluctant = wgmmaPromptRefusal(b.Arch, &d) == nil
	schedule := c.schedule(cacheTiling{rows: attentionTeamRows, step: step, resident: 2, leastKeys: 4 * step})
	queries := c.write(d.CacheType)
	k := c.kernel("cache_mma", defines{"WGMMA": false, "CAPPED": d.SoftCap > 0, "TEAMS": 1, "STEP": step, "HELD": paddedWidth(&d) <= 128})
	sharedBytes := (2*step + attentionTeamRows) * paddedWidth(&d) * d.CacheType.Size()
	c.launch(k, lineOfBlocks(schedule.jobs, attentionTeam, sharedBytes), slices.Concat(c.cacheArguments(), c.resultArguments(), []any{queries, schedule})...)
	c.merge()
	return nil
}

// cacheBox is the positions that the copy engine takes at once.
const cacheBox = 64

func wgmmaPromptRefusal(arch int, d *op.CachedAttention) error {
	switch {
	case arch != 90:
		return backend.Refuse("needs sm_90")
	case max(d.Pages*d.KeyHeads, d.PageLength*d.Width, d.Tokens*d.Heads*d.Width) > math.MaxInt32:
		return backend.Refuse("needs pages × key heads, page length × width and tokens × heads × width to be below 2³¹")
	}
	return tensorCacheRefusal(arch, d, cacheBox)
}

func planWgmmaPrompt(b *builder, d op.CachedAttention) error {
	const teams, barrierBytes = 2, 256
	if err := wgmmaPromptRefusal(b.Arch, &d); err != nil {
		return err
	}
	c, err := newCachePlan(b, &d)
	if err != nil {
		return err
	}
	step, stages := 128, 3
	if paddedWidth(&d) > 128 {
		step, stages = 64, 2 // The sums take half of the registers, and the tiles all the shared memory.
	}
	schedule := c.schedule(cacheTiling{rows: teams * attentionTeamRows, step: step, resident: 1, leastKeys: 128})
	queries := c.write(d.CacheType)
	lists := func(at ref, count, rows int) tensorMap {
		rowBytes := uint64(d.Width * d.CacheType.Size())
		return tensorMap{at, &driver.Tiling{
			Sizes: [3]uint64{uint64(d.Width), uint64(rows), uint64(count)}, Strides: [2]uint64{rowBytes, rowBytes * uint64(rows)}, Box: [3]uint32{64, cacheBox, 1},
		}}
	}
	args := slices.Concat(c.cacheArguments(), c.resultArguments(), []any{
		queries, schedule, lists(queries, d.Sequences*d.KeyHeads, d.Tokens*d.Heads/d.KeyHeads),
		lists(operand(op.CachedKeys), d.Pages*d.KeyHeads, d.PageLength), lists(operand(op.CachedValues), d.Pages*d.KeyHeads, d.PageLength),
	})
	k := c.kernel("cache_wgmma", defines{
		"WGMMA": true, "CAPPED": d.SoftCap > 0, "TEAMS": teams, "STEP": step, "STAGES": stages, "HELD": false,
	})
	sharedBytes := (2*stages*step+teams*attentionTeamRows)*paddedWidth(&d)*d.CacheType.Size() + barrierBytes
	c.launch(k, lineOfBlocks(schedule.jobs, (teams+1)*attentionTeam, sharedBytes), args...)
	c.merge()
	return nil
}
