// The gradient of a gather of short blocks, from sorted entries. A block of threads copies the gradient
// at GROUP outer positions to shared memory, where scattered reads are cheap, and walks the entries once for all.

#include "gather_entry.cuh"

// A thread adds up this many entries by itself. Its warp shares out any more.
constexpr u32 MOST_ALONE = 32;

typedef Vec<T, GROUP> Terms;
typedef Vec<Wide<T>, GROUP> Sums;

INLINE Sums add_up(const Terms* column, u32 block, const Entry* entries, u32 first, u32 end, u32 step) {
    Sums sums = {};
#pragma unroll 2
    for (u32 i = first; i < end; i += step) {
        Terms terms = column[entries[i].origin * block];
#pragma unroll
        for (int g = 0; g < GROUP; g++) sums[g] += widen(terms[g]);
    }
    return sums;
}

// Each outer position has that many terms in grad, and results in data.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
gather_grad_staged(T* data, const T* __restrict__ grad, const Entry* __restrict__ entries, const Key* __restrict__ starts,
                   i64 outer, u32 terms, u32 results, Divisor block, int accumulate) {
    extern __shared__ uint4 shared[];
    Terms* staged = reinterpret_cast<Terms*>(shared);
    const i64 first_outer = i64(blockIdx.x) * GROUP;
    const int present = min(outer - first_outer, i64(GROUP));
    grad += first_outer * terms;
    data += first_outer * results;
#pragma unroll 4
    for (u32 i = threadIdx.x; i < terms; i += THREADS) {
        Terms v;
#pragma unroll
        for (int g = 0; g < GROUP; g++) v[g] = grad[min(g, present - 1) * terms + i];
        staged[i] = v;
    }
    __syncthreads();

    const u32 lane = threadIdx.x % 32;
    for (u32 at = threadIdx.x; at - lane < results; at += THREADS) {
        u32 row = min(at, results - 1), column = block.split(row);
        u32 first = starts[row], end = at < results ? starts[row + 1] : first;
        bool crowded = end - first > MOST_ALONE;
        Sums sums = add_up(staged + column, block.value, entries, first, crowded ? first : end, 1);
        for (u32 waiting = __ballot_sync(~0u, crowded); waiting != 0; waiting &= waiting - 1) {
            u32 owner = __ffs(waiting) - 1;
            Sums part = add_up(staged + __shfl_sync(~0u, column, owner), block.value, entries,
                               __shfl_sync(~0u, first, owner) + lane, __shfl_sync(~0u, end, owner), 32);
#pragma unroll
            for (int g = 0; g < GROUP; g++) {
                Wide<T> whole = warp_sum(part[g]);
                if (lane == owner) sums[g] = whole;
            }
        }
        if (at >= results || (accumulate && first == end)) continue;
        if (accumulate) {
#pragma unroll
            for (int g = 0; g < GROUP; g++) sums[g] += widen(data[i64(min(g, present - 1)) * results + at]);
        }
#pragma unroll
        for (int g = 0; g < GROUP; g++) {
            if (g < present) data[i64(g) * results + at] = convert<T>(sums[g]);
        }
    }
}
