// Attention over the cache in float32 arithmetic, for any problem on any chip. It follows cache_write.
//
// A warp takes 4 rows, and 8 keys in a step. Its lanes share the features, and then each has one of the 32 scores.

#include "cache_job.cuh"

constexpr int ROWS = 4, KEYS = 8, FEATURES = DIM / 32;

// transposed_sum gives lane i the sum of all lanes' x[i].
INLINE float transposed_sum(float (&x)[32]) {
#pragma unroll
    for (int level = 0; level < 5; level++) {
        const int step = 16 >> level;
        const bool upper = threadIdx.x & step;
#pragma unroll
        for (int i = 0; i < 16; i++) {
            if (i < step) x[i] = (upper ? x[i + step] : x[i]) + __shfl_xor_sync(~0u, upper ? x[i] : x[i + step], step);
        }
    }
    return x[0];
}

// read_features gives a lane its share of the head at an offset, or zeros if that is negative.
template <class E> INLINE void read_features(float (&to)[FEATURES], const E* from, i64 offset, int width) {
    const int lane = threadIdx.x % 32, room = offset < 0 ? 0 : width - lane;
    from += offset + lane;
#pragma unroll
    for (int i = 0; i < FEATURES; i++) to[i] = widen(32 * i < room ? from[32 * i] : E{});
}

KERNEL(128) cache_plain(CACHE_PARAMETERS, RESULT_PARAMETERS, const float* queries, Schedule schedule) {
    await_earlier_kernels();
    const Cache cache = {CACHE_ARGUMENTS};
    const int lane = threadIdx.x % 32, index = __shfl_sync(~0u, blockIdx.x * 4 + threadIdx.x / 32, 0);
    if (index >= schedule.jobs) return;
    const Job<ROWS, KEYS, 1> job(cache, schedule, index);
    if (job.is_idle()) return;

    float query[ROWS][FEATURES], sums[ROWS][FEATURES] = {};
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        read_features(query[r], queries, job.has_row(job.top + r) ? p.query_row(job.sequence, job.key_head, job.top + r) * p.width() : -1, p.width());
    }
    const int last = job.position(job.top + lane / KEYS), first = p.first_seen(last);
    auto locate = [&](int key) { return key < job.end_seen ? cache.locate(job.sequence, job.key_head, key) : -1; };
    float base = -INFINITY, total = 0;
    int key = job.first_key + lane % KEYS;
    i64 next = locate(key);
#pragma unroll 1
    for (int step = 0; step < job.steps; step++, key += KEYS) {
        float dots[ROWS * KEYS] = {}, k[KEYS][FEATURES], v[KEYS][FEATURES];
#pragma unroll
        for (int j = 0; j < KEYS; j++) {
            const i64 offset = __shfl_sync(~0u, next, j);
            read_features(k[j], keys, offset, p.width()), read_features(v[j], values, offset, p.width());
        }
        next = locate(key + KEYS);
#pragma unroll
        for (int j = 0; j < ROWS * KEYS; j++) {
#pragma unroll
            for (int i = 0; i < FEATURES; i++) dots[j] += query[j / KEYS][i] * k[j % KEYS][i];
        }
        float score = transposed_sum(dots) * p.scale;
        if (p.soft_cap > 0) score = p.soft_cap * tanhf(score / p.soft_cap);
        const bool seen = key >= first && key <= last;
        score = seen ? __fmul_rn(score, LOG2_E) : -INFINITY;

        float most = fmax(base, score);
#pragma unroll
        for (int apart = KEYS / 2; apart > 0; apart /= 2) most = fmax(most, __shfl_xor_sync(~0u, most, apart));
        const float kept = exp2f(base - finite_base(most)), weight = exp2f(score - finite_base(most));
        base = most, total = total * kept + weight;
        // A hidden value is skipped, as a weight of 0 would let its NaN through.
        const u32 all_seen = __ballot_sync(~0u, seen);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            float added[FEATURES] = {};
#pragma unroll
            for (int j = 0; j < KEYS; j++) {
                const float w = __shfl_sync(~0u, weight, r * KEYS + j);
#pragma unroll
                for (int i = 0; i < FEATURES; i++) {
                    if (all_seen >> (r * KEYS + j) & 1) added[i] += w * v[j][i];
                }
            }
            const float row_kept = __shfl_sync(~0u, kept, r * KEYS);
#pragma unroll
            for (int i = 0; i < FEATURES; i++) sums[r][i] = sums[r][i] * row_kept + added[i];
        }
    }

#pragma unroll
    for (int apart = KEYS / 2; apart > 0; apart /= 2) total += __shfl_xor_sync(~0u, total, apart);
    const Results results = {RESULT_ARGUMENTS, p, job.split, job.splits};
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        if (!job.has_row(job.top + r)) return;
        const Note note = {__shfl_sync(~0u, base, r * KEYS), __shfl_sync(~0u, total, r * KEYS)};
        const i64 row = p.result_row(job.sequence, job.key_head, job.top + r);
        const bool is_padding = job.top + r >= job.live_rows;
        results.write(row, note, is_padding, [&](auto put) {
#pragma unroll
            for (int i = 0; i < FEATURES; i++) put(lane + 32 * i, Vec<float, 1>{sums[r][i]});
        });
        if (lane == 0) results.write_note(row, note, is_padding);
    }
}
