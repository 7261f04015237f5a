// A depthwise convolution whose adjacent positions share most of what they read.
//
// A thread sums VEC channels of DOWN x ACROSS positions, and reads each pixel under them once.
// The walk's taps are adjacent and ascend; the filter is [tap][output channel]. Vectors need one output channel in each group.
// With INFERENCE the filter is constant, and is read while the kernel ahead still runs. The epilogue then has only a bias, and
// ReLU or an expression.

#include "conv.cuh"
#include "overlap.cuh"
#include "transfer.cuh"

constexpr int THREADS = 128, SPAN_Y = (DOWN - 1) * STRIDE_Y + TAPS_Y, SPAN_X = (ACROSS - 1) * STRIDE_X + TAPS_X;

struct Counts { Divisor vectors, across, down; u32 threads; };

KERNEL(BOUNDS) conv_window(const E* source, const E* filter, EPILOGUE_PARAMETERS, Walk walk, Counts counts) {
    if (INFERENCE) release_later_kernels();
    u32 image = blockIdx.x * THREADS + threadIdx.x;
    if (image >= counts.threads) return;
    const u32 channel = counts.vectors.split(image) * VEC, column = counts.across.split(image) * ACROSS, row = counts.down.split(image) * DOWN;
    const u32 top = row * STRIDE_Y + walk.y.origin, left = column * STRIDE_X + walk.x.origin;
    const u32 corner = image * walk.source_image + top * walk.y.source_step + left * walk.x.source_step + walk.group_result.divide(channel);

    Vec<T, VEC> sums[DOWN][ACROSS] = {}, weights[TAPS_Y][TAPS_X];
    const auto load_weights = [&](int y) {
#pragma unroll
        for (int x = 0; x < TAPS_X; x++) weights[y][x] = convert_all<T>(load<VEC>(filter + int(y * walk.y.filter_step + x * walk.x.filter_step + channel)));
    };
    if (INFERENCE) {
#pragma unroll
        for (int y = 0; y < TAPS_Y; y++) load_weights(y);
#pragma unroll
        for (int i = 0; i < TAPS_Y * TAPS_X * VEC; i++) asm volatile("" : "+f"(weights[i / VEC / TAPS_X][i / VEC % TAPS_X][i % VEC]));
        residual = nullptr, accumulate = false, activation = activation == RELU;
        if (bias) prefetch_to_l2(bias + channel);
    }
    if (walk.pixels > 0) await_earlier_results();  // The test keeps the assembler from moving the work above to after the wait.
    release_later_kernels();
    const Vec<E, VEC> biases = load_if<VEC>(bias, bias + channel);
    bias = nullptr;
    Vec<E, VEC> stored[SPAN_Y][SPAN_X];
    const auto load_inputs = [&](int y) {
#pragma unroll
        for (int x = 0; x < SPAN_X; x++) {
            const bool inside = top + y < walk.y.extent && left + x < walk.x.extent;
            stored[y][x] = load_if<VEC>(inside, source + u32(corner + y * walk.y.source_step + x * walk.x.source_step));
        }
    };
    if (INFERENCE) {
#pragma unroll
        for (int y = 0; y < SPAN_Y; y++) load_inputs(y);
        if (walk.terms == 0) return;  // This never holds, but keeps all the loads ahead of the sums.
    }
#pragma unroll
    for (int y = 0; y < SPAN_Y; y++) {
        if (!INFERENCE) load_inputs(y);
        Vec<T, VEC> inputs[SPAN_X];
#pragma unroll
        for (int x = 0; x < SPAN_X; x++) inputs[x] = convert_all<T>(stored[y][x]);
        if (!INFERENCE && y < TAPS_Y) load_weights(y);
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
            const int tap = y - i * STRIDE_Y;
            if (tap < 0 || tap >= TAPS_Y) continue;
#pragma unroll
            for (int x = 0; x < TAPS_X; x++) {
#pragma unroll
                for (int j = 0; j < ACROSS * VEC; j++) sums[i][j / VEC][j % VEC] += inputs[j / VEC * STRIDE_X + x][j % VEC] * weights[tap][x][j % VEC];
            }
        }
    }

    const u32 first = image * walk.result_image + row * walk.y.result_step + column * walk.x.result_step;
#pragma unroll
    for (int i = 0; i < DOWN * ACROSS; i++) {
        const u32 y = i / ACROSS, x = i % ACROSS;
        if (row + y < walk.y.positions.value && column + x < walk.x.positions.value) {
#pragma unroll
            for (int j = 0; j < VEC; j++) sums[y][x][j] += widen(biases[j]);
            EPILOGUE.finish(sums[y][x], first + y * walk.y.result_step + x * walk.x.result_step, channel);
        }
    }
}
