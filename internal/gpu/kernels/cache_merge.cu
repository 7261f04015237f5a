// Joins the splits of each row's keys, in a fixed order. A warp takes a row.

#include "cache.cuh"

KERNEL(128) cache_merge(RESULT_PARAMETERS, i64 rows, int width, int most_splits) {
    await_earlier_kernels();
    const i64 row = thread_index() / 32;
    const int lane = threadIdx.x % 32;
    const int splits = row < rows ? split_counts[row] : 1;
    if (splits == 1) return;
    const Note* notes = split_notes + row * most_splits;
    float base = -INFINITY;
    for (int split = lane; split < splits; split += 32) base = fmax(base, notes[split].base);
#pragma unroll
    for (int step = 16; step > 0; step /= 2) base = fmax(base, __shfl_xor_sync(~0u, base, step));

    float total = 0, sums[DIM / 32] = {};
#pragma unroll 8
    for (int split = 0; split < splits; split++) {
        const Note note = notes[split];
        const float weight = exp2f(note.base - finite_base(base));
        const float* from = split_sums + (row * most_splits + split) * width;
        total += weight * note.total;
#pragma unroll
        for (int i = 0; i < DIM / 32; i++) sums[i] += weight * from[min(lane + 32 * i, width - 1)];
    }
#pragma unroll
    for (int i = 0; i < DIM / 32; i++) {
        if (lane + 32 * i < width) y[row * width + lane + 32 * i] = convert<X>(__fdividef(sums[i], total));
    }
}
