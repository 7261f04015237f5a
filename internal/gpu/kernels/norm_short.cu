// LayerNorm and RMSNorm of half types, where LANES lanes of a warp hold a row, in HELD vectors each.
//
// Between a model's products, a norm's time is mostly latency. So all the loads are in flight together, and no barrier is needed.

#include "overlap.cuh"

constexpr int VEC = 8, THREADS = 128;

// If is_brief, the next kernel starts at once, as this one would end before that had fetched its weights.
KERNEL(THREADS) norm_short(const T* x, const W* weights, const W* biases, T* y, i64 rows, int length, float epsilon, int is_brief) {
    const i64 row = thread_index() / LANES;
    const int first = threadIdx.x % LANES * VEC;
    auto has = [&](int v) { return v + 1 < HELD || first + v * LANES * VEC < length; };
    if (const int at = threadIdx.x * 16; at < length) {  // Unlike a load, a prefetch cannot see stale values.
        if (weights) asm volatile("prefetch.global.L2 [%0];" ::"l"(weights + at));
        if (biases) asm volatile("prefetch.global.L2 [%0];" ::"l"(biases + at));
    }
    if (is_brief) release_later_kernels();
    x += min(row, rows - 1) * length + first, y += row * length + first;
    settle(x, y);
    await_earlier_kernels();
    Vec<T, VEC> stored[HELD];
    Vec<W, VEC> weight[HELD], bias[HELD];
#pragma unroll
    for (int v = 0; v < HELD; v++) stored[v] = load_if<VEC>(has(v), x + v * LANES * VEC);
#pragma unroll
    for (int v = 0; v < HELD; v++) {
        weight[v] = load_if<VEC>(weights && has(v), weights + first + v * LANES * VEC);
        bias[v] = load_if<VEC>(biases && has(v), biases + first + v * LANES * VEC);
    }

    // The row's first value is taken off first, so that a large mean costs no precision.
    const float pivot = RMS ? 0 : __shfl_sync(~0u, widen(stored[0][0]), 0, LANES), share = __frcp_rn(length);
    float d[HELD][VEC], sums[HELD] = {};
    auto total = [&] {
        float sum = 0;
#pragma unroll
        for (int v = 0; v < HELD; v++) sum += has(v) ? sums[v] : 0, sums[v] = 0;
#pragma unroll
        for (int step = LANES / 2; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
        return sum;
    };
#pragma unroll
    for (int i = 0; i < HELD * VEC; i++) d[i / VEC][i % VEC] = widen(stored[i / VEC][i % VEC]) - pivot;
    if constexpr (!RMS) {
#pragma unroll
        for (int i = 0; i < HELD * VEC; i++) sums[i / VEC] += d[i / VEC][i % VEC];
        const float mean = total() * share;
#pragma unroll
        for (int i = 0; i < HELD * VEC; i++) d[i / VEC][i % VEC] -= mean;
    }
#pragma unroll
    for (int i = 0; i < HELD * VEC; i++) sums[i / VEC] += d[i / VEC][i % VEC] * d[i / VEC][i % VEC];
    const float scale = rsqrt(total() * share + epsilon);
#pragma unroll
    for (int v = 0; v < HELD; v++) {
        Vec<float, VEC> result;
#pragma unroll
        for (int i = 0; i < VEC; i++) result[i] = d[v][i] * scale * (weights ? widen(weight[v][i]) : 1) + widen(bias[v][i]);
        if (has(v) && row < rows) store(y + v * LANES * VEC, convert_all<T>(result));
    }
}
