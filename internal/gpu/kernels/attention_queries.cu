// The gradient of attention's queries, on tensor cores. It leaves two lists of
// notes for each head: each query's shift, and its delta, Σ dout ⊙ out.

#include "attention_walk.cuh"

// read_delta has the four threads that share a row read it.
INLINE float read_delta(const Tokens& out, const Tokens& grads, int query) {
    float sum = 0;
#pragma unroll
    for (int n = 0; n < DIM; n += 32) {
        const int feature = n + lane() % 4 * 8;
        const bool exists = query < out.count && feature < out.features;
        const Vec<T, 8> a = load_if<8>(exists, out.at(query) + feature), b = load_if<8>(exists, grads.at(query) + feature);
#pragma unroll
        for (int i = 0; i < 8; i++) sum += widen(a[i]) * widen(b[i]);
    }
    return sum;
}

ATTENTION_KERNEL attention_queries(const T* q, const T* k, const T* v, const MASK* mask, const BIAS* bias, const T* out, const float* lse,
                                   const T* dout, float* notes, T* dq,
                                   const __grid_constant__ Problem p, Schedule schedule, float scale, DROPOUT_PARAMETERS) {
    const Dropout dropout(DROPOUT_ARGUMENTS);
    const KeyWalk walk(schedule);
    const Job& job = walk.job;
    const Tokens results(out, p.out, job.batch, job.head, p.queries, p.value_dim), grads(dout, p.dout, job.batch, job.head, p.queries, p.value_dim);
    Owned own_queries = {own_tile(0, walk.team)}, own_grads = {own_tile(1, walk.team)};
    Tokens(q, p.q, job.batch, job.head, p.queries, p.dim).fetch_own(own_queries, walk.top);
    grads.fetch_own(own_grads, walk.top);
    auto ring = walk.ring(p, k, v);

    const i64 list = p.list(job.batch, job.head);
    float shift[2], delta[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int query = walk.top + own_row(half);
        shift[half] = query < p.queries ? lse[list * p.queries + query] : -INFINITY;
        delta[half] = read_delta(results, grads, query);
    }
#pragma unroll
    for (int half = 0; half < 2; half++) {
        shift[half] = shift_of(shift[half]), delta[half] = row_sum(delta[half]);
        if (lane() % 4 < 2) notes[(2 * list + lane() % 4) * p.note_stride + walk.top + own_row(half)] = lane() % 4 ? delta[half] : shift[half];
    }
    ring.hold(own_queries, own_grads);

    Sums<DIM> sums = {};
#pragma unroll 1
    for (const int end = walk.team_steps(p); ring.step < end; ring.advance()) {
        const MaskTile<true> mask_tile(p, mask, bias, job.batch, job.head, walk.top, ring.step * STEP);
        Sums<STEP> s, ds;
        ring.await();
        start_dots(s, own_queries, stage_tile(ring.stage, 0));
        start_dots(ds, own_grads, stage_tile(ring.stage, 1));
        ring.refill();
        const DropoutTile<true> dropout_tile(dropout, p, job.batch, job.head, walk.top, ring.step * STEP);
        await_products<1>(s);
        if (MASKED) mask_tile.apply(s, scale);
#pragma unroll
        for (int i = 0; i < s.SIZE; i++) s[i] = probability_exponent(s[i], scale, shift[s.half_of(i)]);
        walk.hide(p, s, ring.step * STEP);
#pragma unroll
        for (int i = 0; i < s.SIZE; i++) s[i] = power_of_two(s[i]);
        await_products<0>(ds);
        dropout_tile.apply(ds, dropout.factor);
#pragma unroll
        for (int i = 0; i < s.SIZE; i++) s[i] *= ds[i] - delta[s.half_of(i)];
        Halves<STEP> weights;
        weights.round(s);
        start_mix(sums, weights, stage_tile(ring.stage, 0));
    }
    await_products<0>(sums);
    ring.idle_until(ring.steps);
    Tokens(dq, p.dq, job.batch, job.head, p.queries, p.dim).write(walk.top, sums, scale, scale);
    const TensorRedo redo = {p, q, k, v, {p, mask, bias}, dropout, scale, job.batch, 0, DIM};
    redo_rows(rows_with_nan(sums), walk.top, p.queries, [&](int query) {
        redo.query_gradient({dout, lse, notes + p.note_stride, 2 * p.note_stride}, dq, job.head, query);
    });
}
