// A depthwise convolution whose adjacent positions share most of what they read.
//
// A thread sums VEC channels of DOWN x ACROSS positions, and reads each pixel under them once.
// The walk's taps are adjacent and ascend; the filter is [tap][output channel]. Vectors need one output channel in each group.

#include "conv.cuh"

constexpr int THREADS = 128, SPAN_Y = (DOWN - 1) * STRIDE_Y + TAPS_Y, SPAN_X = (ACROSS - 1) * STRIDE_X + TAPS_X;

struct Counts { Divisor vectors, across, down; u32 threads; };

KERNEL(THREADS) conv_window(const E* source, const E* filter, EPILOGUE_PARAMETERS, Walk walk, Counts counts) {
    await_earlier_kernels();
    u32 image = blockIdx.x * THREADS + threadIdx.x;
    if (image >= counts.threads) return;
    const u32 channel = counts.vectors.split(image) * VEC, column = counts.across.split(image) * ACROSS, row = counts.down.split(image) * DOWN;
    const u32 top = row * STRIDE_Y + walk.y.origin, left = column * STRIDE_X + walk.x.origin;
    const u32 corner = image * walk.source_image + top * walk.y.source_step + left * walk.x.source_step + walk.group_result.divide(channel);

    Vec<T, VEC> sums[DOWN][ACROSS] = {}, weights[TAPS_Y][TAPS_X];
#pragma unroll
    for (int y = 0; y < SPAN_Y; y++) {
        Vec<T, VEC> inputs[SPAN_X];
#pragma unroll
        for (int x = 0; x < SPAN_X; x++) {
            const bool inside = top + y < walk.y.extent && left + x < walk.x.extent;
            const u32 at = corner + y * walk.y.source_step + x * walk.x.source_step;
            inputs[x] = convert_all<T>(load_if<VEC>(inside, source + at));
        }
#pragma unroll
        for (int x = 0; x < TAPS_X && y < TAPS_Y; x++) {
            weights[y][x] = convert_all<T>(load<VEC>(filter + int(y * walk.y.filter_step + x * walk.x.filter_step + channel)));
        }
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
            EPILOGUE.finish(sums[y][x], first + y * walk.y.result_step + x * walk.x.result_step, channel);
        }
    }
}
