// What the two kernels for many new tokens share: a warp's 16 rows, from their dot products to their results.

#include "cache_job.cuh"
#include "cache_score.cuh"

// A RunningSoftmax has a thread's two rows.
struct RunningSoftmax {
    float base[2] = {-INFINITY, -INFINITY}, total[2] = {};
    float kept[2];  // the factors that the last step left for the sums

    // weigh turns s into weights. The scores are s times a positive factor.
    INLINE void weigh(Sums<STEP>& s, float factor) {
        float most[4] = {s[0], s[1], s[2], s[3]}, shift[2], added[4] = {};
#pragma unroll
        for (int i = 4; i < s.SIZE; i++) most[i % 4] = fmax(most[i % 4], s[i]);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float before = base[half];
            const float largest = __fmul_rn(row_max(fmax(most[2 * half], most[2 * half + 1])), factor);
            base[half] = next_base(before, largest);
            shift[half] = finite_base(base[half]);
            kept[half] = kept_share(before, base[half]);
        }
#pragma unroll
        for (int i = 0; i < s.SIZE; i++) added[i % 4] += s[i] = power_of_two(fmaf(s[i], factor, -shift[s.half_of(i)]));
#pragma unroll
        for (int half = 0; half < 2; half++) total[half] = total[half] * kept[half] + (added[2 * half] + added[2 * half + 1]);
    }

    // rescale brings the sums of the earlier steps to the base of the last one.
    INLINE void rescale(Sums<DIM>& sums) const {
        if (__all_sync(~0u, kept[0] == 1 && kept[1] == 1)) return;
#pragma unroll
        for (int i = 0; i < sums.SIZE; i++) sums[i] *= kept[sums.half_of(i)];
    }

    INLINE Note note(int half) const { return {base[half], row_sum(total[half])}; }
};

// hide gives -Inf to the columns outside each row's range, from first to last.
INLINE void hide(Sums<STEP>& s, const int (&first)[2], const int (&last)[2]) {
#pragma unroll
    for (int i = 0; i < s.SIZE; i++) {
        const int half = s.half_of(i);
        const bool seen = s.column_step(i) >= first[half] - own_column() && s.column_step(i) <= last[half] - own_column();
        s[i] = seen ? s[i] : -INFINITY;
    }
}

// Steps start at a multiple of 64 positions.
typedef Job<TEAMS * TEAM_ROWS, STEP, 64> PromptJob;

struct WarpRows {
    const Cache& cache;
    const PromptJob& job;
    int top;
    int last[2];                   // the positions of the thread's two rows
    int first_common, end_common;  // the keys that all the warp's rows see
    RunningSoftmax softmax;

    INLINE WarpRows(const Cache& cache, const PromptJob& job, int warp)
        : cache(cache), job(job), top(job.top + 16 * warp), last{job.position(top + own_row(0)), job.position(top + own_row(1))},
          first_common(cache.p.first_seen(job.position(top + 15))), end_common(job.position(top) + 1) {}

    // weigh turns a step's dot products into weights.
    INLINE void weigh(Sums<STEP>& s, int step) {
        const Problem& p = cache.p;
        const int key = job.first_key + step * STEP;
        if (CAPPED) {
#pragma unroll
            for (int i = 0; i < s.SIZE; i++) s[i] = score_of(p, s[i]);
        }
        if (key < first_common || key + STEP > end_common) {
            hide(s, {p.first_seen(last[0]) - key, p.first_seen(last[1]) - key}, {last[0] - key, last[1] - key});
        }
        softmax.weigh(s, CAPPED ? 1 : p.scale * LOG2_E);
    }

    // finish writes the results. Neighbours trade pairs, so that a row gets whole sectors.
    INLINE void finish(const Results& results, const T* queries, Sums<DIM>& sums) const {
        // Beyond this, the rounding of the base could push float16 weights out of range.
        constexpr float LARGEST_BASE = 1 << 20;
        const bool odd = lane() % 2;
        u32 doubtful = 0;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = top + own_row(half);
            const i64 result_row = cache.p.result_row(job.sequence, job.key_head, row);
            const Note note = softmax.note(half);
            const bool is_padding = row >= job.live_rows;
            float all = 0;
            Vec<float, 4> fours[DIM / 16];
#pragma unroll
            for (int n = 0; n < DIM / 16; n++) {
                const float *near = sums.at + 8 * n + 2 * half, *far = near + 4;
                all += (near[0] + near[1]) + (far[0] + far[1]);
                const float a = exchange(odd ? near[0] : far[0], 1), b = exchange(odd ? near[1] : far[1], 1);
                fours[n] = {odd ? a : near[0], odd ? b : near[1], odd ? far[0] : a, odd ? far[1] : b};
            }
            if (!job.has_row(row)) continue;
            results.write(result_row, note, is_padding, [&](auto put) {
#pragma unroll
                for (int n = 0; n < DIM / 16; n++) put(16 * n + odd * 8 + lane() / 2 % 2 * 4, fours[n]);
            });
            if (own_column() == 0) results.write_note(result_row, note, is_padding);
            const bool in_doubt = all != all && note.total == note.total || fabs(finite_base(note.base)) > LARGEST_BASE;
            doubtful |= u32(in_doubt && !is_padding) << own_row(half);
        }
        __syncwarp();  // The first results must land before the second.
#pragma unroll 1
        for (doubtful = __reduce_or_sync(~0u, doubtful); doubtful != 0; doubtful &= doubtful - 1) redo(results, queries, top + __ffs(doubtful) - 1);
    }

    // redo computes a row again, one key at a time. On tensor cores, the NaN or
    // infinity of a hidden value meets a weight of 0, and so spoils rows that do not see it.
    INLINE void redo(const Results& results, const T* queries, int row) const {
        constexpr int N = DIM / 32;
        const Problem& p = cache.p;
        const int feature = N * lane(), position = job.position(row);
        auto read = [&](const T* head) { return convert_all<float>(load_if<N>(p.has_feature(feature), head + feature)); };
        const Vec<float, N> query = read(queries + p.query_row(job.sequence, job.key_head, row) * p.width());
        Vec<float, N> sums = {};
        Note note = {-INFINITY, 0};
#pragma unroll 1
        for (int key = max(job.first_key, p.first_seen(position)); key < min(job.first_key + job.steps * STEP, position + 1); key++) {
            const i64 offset = cache.offset(cache.read_page(job.sequence, key), job.key_head, key);
            if (offset < 0) continue;
            const Vec<float, N> k = read(cache.keys + offset), v = read(cache.values + offset);
            float dot = 0;
#pragma unroll
            for (int i = 0; i < N; i++) dot += query[i] * k[i];
            dot = warp_sum(dot);
            const float score = score_of(p, dot), base = fmax(note.base, score);
            const float kept = power_of_two(note.base - finite_base(base)), weight = power_of_two(score - finite_base(base));
            note = {base, note.total * kept + weight};
#pragma unroll
            for (int i = 0; i < N; i++) sums[i] = sums[i] * kept + weight * v[i];
        }
        const i64 result_row = p.result_row(job.sequence, job.key_head, row);
        results.write(result_row, note, false, [&](auto put) { put(feature, sums); });
        if (lane() == 0) results.write_note(result_row, note, false);
    }
};
