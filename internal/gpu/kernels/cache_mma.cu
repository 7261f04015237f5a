// Flash attention over the cache with mma. It follows cache_write.
//
// A block has 64 rows, and one tile each for keys and values: one is copied while the other is in use.

#include "cache_pieces.cuh"
#include "cache_prompt.cuh"

static_assert(TEAMS == 1 && STEP == TEAM_ROWS && !WGMMA, "each warp copies one piece of a step");

KERNEL(TEAM) cache_mma(CACHE_PARAMETERS, RESULT_PARAMETERS, const T* queries, Schedule schedule) {
    await_earlier_kernels();
    extern __shared__ __align__(1024) u8 memory[];
    const u32 key_tile = shared_address(memory), value_tile = key_tile + STEP * TOKEN_BYTES;
    const Cache cache = {CACHE_ARGUMENTS};
    const PromptJob job(cache, schedule, blockIdx.x);
    if (job.is_idle()) return;
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    WarpRows rows(cache, job, warp);
    Pieces pieces = {job.sequence, job.key_head, job.first_key + warp * PIECE, STEP, job.steps, job.first_seen, job.end_seen, job.end_seen};
    auto in_tile = [&](u32 tile) { return [=](u32 row, u32 chunk) { return tile + warp * PIECE * LINE_BYTES + place<STEP>(row, chunk); }; };
    auto fetch = [&](u32 tile, const T* from, int step) {
        if (step < job.steps) pieces.fetch(p, from, step, in_tile(tile));
        commit_copies();
    };
    auto arrive = [] {
        await_copies<0>();
        __syncthreads();
    };

    Owned own = {value_tile + STEP * TOKEN_BYTES};
    copy_piece(p, queries + p.query_row(job.sequence, job.key_head, rows.top) * p.width(), rows_between(0, job.live_rows - rows.top), in_tile(own.address));
    pieces.reach(cache, 0);
    fetch(key_tile, keys, 0);
    arrive();
    own.hold();
    Sums<DIM> sums = {};
#pragma unroll 1
    for (int step = 0; step < job.steps; step++) {
        fetch(value_tile, values, step);
        Sums<STEP> s;
        start_dots(s, own, key_tile);
        arrive();
        pieces.reach(cache, step + 1);
        fetch(key_tile, keys, step + 1);
        rows.weigh(s, step);
        rows.softmax.rescale(sums);
        Halves<STEP> weights;
        weights.round(s);
        start_mix(sums, weights, value_tile);
        arrive();
    }
    rows.finish({RESULT_ARGUMENTS, p, job.split, job.splits}, queries, sums);
}
