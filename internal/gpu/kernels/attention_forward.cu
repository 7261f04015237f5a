// Attention's forward pass on tensor cores.

#include "attention_boxes.cuh"
#include "overlap.cuh"

// A RunningSoftmax has a thread's two rows. Exponents are taken from a base that
// follows the largest score only when that is HEADROOM powers of two ahead, so
// most steps neither compare notes across threads nor rescale the sums.
struct RunningSoftmax {
    static constexpr float HEADROOM = 8;
    static constexpr float LARGEST_FUSED = 4096;  // Above it, rounding the base's product would show.

    float unit;  // the score that 1 stands for
    float base[2] = {-INFINITY, -INFINITY}, total[2] = {};
    bool fused = true;

    INLINE float finite_base(int half) const { return base[half] == -INFINITY ? 0 : base[half]; }

    INLINE void follow(Sums<STEP>& s, Sums<DIM>& sums) {
        const float factor = unit * LOG2_E;
        float most[2] = {s[0], s[2]};
#pragma unroll
        for (int i = 0; i < s.SIZE; i++) most[s.half_of(i)] = fmax(most[s.half_of(i)], s[i]);
        if (!__any_sync(~0u, fmax(most[0] - base[0], most[1] - base[1]) * factor > HEADROOM)) return;
        float kept[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float before = base[half];
            base[half] = fold_row(fmax(most[half], before), [](float a, float b) { return fmax(a, b); });
            kept[half] = power_of_two((before - finite_base(half)) * factor);
            total[half] *= kept[half];
        }
#pragma unroll
        for (int i = 0; i < sums.SIZE; i++) sums[i] *= kept[sums.half_of(i)];
        fused = __all_sync(~0u, fmax(fabs(finite_base(0)), fabs(finite_base(1))) * factor < LARGEST_FUSED);
    }

    INLINE void exponentiate(Sums<STEP>& s) {
        const float factor = unit * LOG2_E;
        float shift[2] = {finite_base(0), finite_base(1)};
        if (!fused) {
#pragma unroll
            for (int i = 0; i < s.SIZE; i++) s[i] -= shift[s.half_of(i)];
            s.pin();
            shift[0] = shift[1] = 0;
        }
        shift[0] *= factor, shift[1] *= factor;
#pragma unroll
        for (int i = 0; i < s.SIZE; i++) total[s.half_of(i)] += s[i] = power_of_two(fmaf(s[i], factor, -shift[s.half_of(i)]));
    }
};

ATTENTION_KERNEL attention_forward(const T* q, const T* k, const T* v, const MASK* mask, const BIAS* bias, T* out, float* lse,
                                   float* correction, Fault* fault, const __grid_constant__ TensorMap key_map, const __grid_constant__ TensorMap value_map,
                                   const __grid_constant__ Problem p, Schedule schedule, float scale, DROPOUT_PARAMETERS) {
    const Totals totals = {lse, correction};
    const KeyWalk walk(schedule);
    const Job& job = walk.job;
    Owned queries = {own_tile(0, walk.team)};
    const Tokens query_tokens(q, p.q, job.batch, job.head, p.queries, p.dim);
    settle(query_tokens.at(walk.top), k + p.k.at(job.batch, job.head / p.group, 0), v + p.v.at(job.batch, job.head / p.group, 0), mask + p.mask.at(job.batch, job.head, 0));
    if (BOXES) BoxRing::prepare(key_map, value_map);
    await_earlier_kernels();
    const Dropout dropout(DROPOUT_ARGUMENTS);
    query_tokens.fetch_own(queries, walk.top);
#if BOXES
    BoxRing ring(key_map, value_map, job.batch, job.head / p.group, walk.block_steps(p));
#else
    auto ring = walk.ring(p, k, v);
#endif
    MaskTile<true> mask_tile(p, mask, bias, job.batch, job.head, walk.top, 0);
    ring.hold(queries);

    // A positive scale keeps the order of the dot products, so it can wait for the exponent's own multiplication.
    const bool scales_late = !MASKED && scale > 0;
    RunningSoftmax softmax = {scales_late ? scale : 1};
    Sums<DIM> sums = {};
#pragma unroll 1
    for (const int end = walk.team_steps(p); ring.step < end; ring.advance()) {
        Sums<STEP> s;
        ring.await();
        start_dots(s, queries, stage_tile(ring.stage, 0));
        ring.refill();
        const DropoutTile<true> dropout_tile(dropout, p, job.batch, job.head, walk.top, ring.step * STEP);
        await_products<0>(s, sums);
        if (MASKED) {
            mask_tile.apply(s, scale);
            mask_tile.move_to((ring.step + 1) * STEP);
        } else if (!scales_late) {
#pragma unroll
            for (int i = 0; i < s.SIZE; i++) s[i] *= scale;
            s.pin();
        }
        walk.hide(p, s, ring.step * STEP);
        softmax.follow(s, sums);
        softmax.exponentiate(s);
        dropout_tile.apply(s, 1);  // The factor waits for the end, as float16 weights could overflow.
        Halves<STEP> weights;
        weights.round(s);
        start_mix(sums, weights, stage_tile(ring.stage, 1));
    }
    await_products<0>(sums);
    ring.idle_until(ring.steps);

    float share[2];
    u32 empty_rows = 0, nan_rows = 0;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const float total = row_sum(softmax.total[half]);
        const int query = walk.top + own_row(half);
        empty_rows |= u32(total == 0) << own_row(half), nan_rows |= u32(total != total) << own_row(half);
        share[half] = total == 0 && (!PLAIN || p.guarded) ? 0 : __fdividef(dropout.factor, total);
        if (!PLAIN && own_column() == 0 && query < p.queries) totals.write(p.row(job.batch, job.head, query), softmax.finite_base(half) * softmax.unit, total);
    }
    Tokens(out, p.out, job.batch, job.head, p.queries, p.value_dim).write(walk.top, sums, share[0], share[1]);
    const TensorRedo redo = {p, q, k, v, {p, mask, bias}, dropout, scale, job.batch, 0, DIM};
    if constexpr (!PLAIN) {
        redo_rows(rows_with_nan(sums), walk.top, p.queries, [&](int query) { redo.result(out, totals, job.head, query); });
    } else if (p.guarded && walk.top < p.queries && __any_sync(~0u, empty_rows | nan_rows)) {  // The weights of an empty row were 0 already.
        redo_rows(__reduce_or_sync(~0u, nan_rows), walk.top, p.queries, [&](int query) { redo.clear_weights(out, job.head, query); });
        if (fault) redo.watch(fault, job.head, walk.top, min(16, p.queries - walk.top));
    }
}
