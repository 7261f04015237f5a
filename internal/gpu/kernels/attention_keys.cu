// The gradients of attention's keys and values, on tensor cores. Scores have the
// keys down. A block walks over the queries, and at each step over the heads of its group.

#include "attention_walk.cuh"

// stage_notes are the shifts, and then the deltas, of a stage's queries.
INLINE float* stage_notes(u32 stage) { return reinterpret_cast<float*>(memory + 2 * (STAGES * TILE_BYTES + TEAMS * OWN_BYTES)) + stage * 2 * STEP; }

// A Cursor names a step's queries.
struct Cursor {
    int first, member = 0;
    INLINE void advance(const Problem& p) {
        if (++member == p.group) member = 0, first += STEP;
    }
};

// hide gives -Inf to the queries that come too early to see a warp's keys.
INLINE void hide(const Problem& p, Sums<STEP>& s, int top, int first) {
    const int hidden = top + own_row(0) - p.diagonal - first - own_column();
#pragma unroll
    for (int i = 0; i < s.SIZE; i++) s[i] = s.column_step(i) - 8 * s.half_of(i) < hidden ? -INFINITY : s[i];
}

// round_kept rounds the weights that dropout keeps, without its factor, and leaves s as it is.
INLINE void round_kept(Halves<STEP>& weights, Sums<STEP>& s, const DropoutTile<false>& dropout_tile) {
    if constexpr (DROPOUT) {
        Sums<STEP> kept = s;
        dropout_tile.apply(kept, 1);
        weights.round(kept);
    } else {
        weights.round(s);
    }
}

ATTENTION_KERNEL attention_keys(const T* q, const T* k, const T* v, const MASK* mask, const BIAS* bias, const float* lse, const T* dout,
                                const float* notes, T* dk, T* dv,
                                const __grid_constant__ Problem p, Schedule schedule, float scale, DROPOUT_PARAMETERS) {
    const Dropout dropout(DROPOUT_ARGUMENTS);
    const Job job(schedule, false);
    const int team = team_index(), team_top = job.tile * BLOCK_ROWS + team * TEAM_ROWS, top = team_top + warp_offset();
    Owned keys = {own_tile(0, team)}, values = {own_tile(1, team)};
    Tokens(k, p.k, job.batch, job.head, p.keys, p.dim).fetch_own(keys, top);
    Tokens(v, p.v, job.batch, job.head, p.keys, p.value_dim).fetch_own(values, top);

    const int tiles = (p.queries + STEP - 1) / STEP, first_head = job.head * p.group;
    const int block_tile = min(p.first_reader(job.tile * BLOCK_ROWS) / STEP, tiles);
    const int team_tile = team_top < p.keys ? min(p.first_reader(team_top) / STEP, tiles) : tiles;
    Ring ring((tiles - block_tile) * p.group, [&, next = Cursor{block_tile * STEP}](u32 stage) mutable {
        const int head = first_head + next.member;
        Tokens(q, p.q, job.batch, head, p.queries, p.dim).fetch(stage_tile(stage, 0), next.first);
        Tokens(dout, p.dout, job.batch, head, p.queries, p.value_dim).fetch(stage_tile(stage, 1), next.first);
        if (const u32 at = 4 * threadIdx.x; at < 2 * STEP) {
            const float* from = notes + 2 * p.list(job.batch, head) * p.note_stride + next.first;
            copy_chunk(shared_address(stage_notes(stage) + at), from + (at / STEP * p.note_stride + at % STEP), true);
        }
        next.advance(p);
    });
    ring.hold(keys, values);
    ring.idle_until((team_tile - block_tile) * p.group);

    Sums<DIM> key_sums = {}, value_sums = {};
    key_sums.pin(), value_sums.pin();
#pragma unroll 1
    for (Cursor now = {team_tile * STEP}; ring.step < ring.steps; ring.advance(), now.advance(p)) {
        const MaskTile<false> mask_tile(p, mask, bias, job.batch, first_head + now.member, top, now.first);
        const float* own_notes = stage_notes(ring.stage) + own_column();
        Sums<STEP> s, ds;
        ring.await();
        start_dots(s, keys, stage_tile(ring.stage, 0));
        start_dots(ds, values, stage_tile(ring.stage, 1));
        ring.refill();
        const DropoutTile<false> dropout_tile(dropout, p, job.batch, first_head + now.member, top, now.first);
        await_products<1>(s);
        if (MASKED) mask_tile.apply(s, scale);
#pragma unroll
        for (int i = 0; i < s.SIZE; i++) s[i] = probability_exponent(s[i], scale, load<2>(own_notes + i / 4 * 8)[i % 2]);
        if (now.first < team_top + TEAM_ROWS - 1 - p.diagonal) hide(p, s, top, now.first);
#pragma unroll
        for (int i = 0; i < s.SIZE; i++) s[i] = power_of_two(s[i]);
        Halves<STEP> weights, grad_weights;
        if (EARLY) {
            round_kept(weights, s, dropout_tile);
            start_mix(value_sums, weights, stage_tile(ring.stage, 1));
        }
        await_products<EARLY>(ds);
        dropout_tile.apply(ds, dropout.factor);
#pragma unroll
        for (int i = 0; i < s.SIZE; i++) ds[i] = s[i] * (ds[i] - load<2>(own_notes + STEP + i / 4 * 8)[i % 2]);
        grad_weights.round(ds);
        if (!EARLY) {
            round_kept(weights, s, dropout_tile);
            start_mix(value_sums, weights, stage_tile(ring.stage, 1));
        }
        start_mix(key_sums, grad_weights, stage_tile(ring.stage, 0));
        if (!EARLY) await_products<0>();
    }
    await_products<0>(key_sums, value_sums);
    Tokens(dk, p.dk, job.batch, job.head, p.keys, p.dim).write(top, key_sums, scale, scale);
    Tokens(dv, p.dv, job.batch, job.head, p.keys, p.value_dim).write(top, value_sums, dropout.factor, dropout.factor);
    const TensorRedo redo = {p, q, k, v, {p, mask, bias}, dropout, scale, job.batch, 0, DIM};
    redo_rows(rows_with_nan(key_sums) | rows_with_nan(value_sums), top, p.keys, [&](int key) {
        redo.key_gradients({dout, lse, notes + p.note_stride, 2 * p.note_stride}, dk, dv, job.head, key);
    });
}
