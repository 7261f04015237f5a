// Dynamic quantisation in two launches. The first leaves the range of each block's elements.
// In the second, every block joins those ranges for itself, and rounds its own elements.
#include "program.cuh"

constexpr int THREADS = 256;

INLINE void choose_parameters(const T* in, const T* scalars, T* out) { PARAMETERS }
INLINE void round_to_code(const T* in, const T* scalars, T* out) { ROUNDING }

// A Range holds 0 from the start. A NaN stays in it.
struct alignas(8) Range {
    float low = 0, high = 0;

    INLINE void take(Range other) {
        low = other.low < low || other.low != other.low ? other.low : low;
        high = other.high > high || other.high != other.high ? other.high : high;
    }

    // join gives every thread the range of its whole block.
    INLINE void join() {
        __shared__ float2 warps[THREADS / 32];
#pragma unroll
        for (int step = 16; step > 0; step /= 2) take({__shfl_xor_sync(~0u, low, step), __shfl_xor_sync(~0u, high, step)});
        if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = {low, high};
        __syncthreads();
#pragma unroll
        for (const float2 warp : warps) take({warp.x, warp.y});
    }
};

// read_four gives zeros past the end.
INLINE Vec<float, 4> read_four(const float* x, i64 at, i64 length) {
    if (at + 4 <= length) return load<4>(x + at);
    Vec<float, 4> values = {};
#pragma unroll
    for (int i = 0; i < 3; i++) {
        if (at + i < length) values[i] = x[at + i];
    }
    return values;
}

KERNEL(THREADS) measure_range(const float* x, i64 length, Range* ranges) {
    await_earlier_kernels();
    Range range;
#pragma unroll 4
    for (i64 at = 4 * thread_index(); at < length; at += 4 * THREADS * gridDim.x) {
        const Vec<float, 4> values = read_four(x, at, length);
#pragma unroll
        for (int i = 0; i < 4; i++) range.take({values[i], values[i]});
    }
    range.join();
    if (threadIdx.x == 0) ranges[blockIdx.x] = range;
}

KERNEL(THREADS) round_to_range(const float* x, i64 length, const Range* ranges, u8* codes, float* scale, u8* zero) {
    await_earlier_kernels();
    i64 at = 4 * thread_index();
    Vec<float, 4> values = read_four(x, at, length);
    Range range;
    for (u32 i = threadIdx.x; i < gridDim.x; i += THREADS) range.take(ranges[i]);
    range.join();
    const T ends[] = {range.low, range.high};
    T in[3];
    choose_parameters(ends, nullptr, in + 1);
    if (at == 0) *scale = in[1], *zero = convert<u8>(in[2]);

#pragma unroll 1
    while (at < length) {
        const i64 next = at + 4 * THREADS * gridDim.x;
        const Vec<float, 4> later = read_four(x, next, length);
        Vec<u8, 4> own;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            T code;
            in[0] = values[i];
            round_to_code(in, nullptr, &code);
            if (own[i] = u32(code); at + 4 > length && at + i < length) codes[at + i] = own[i];
        }
        if (at + 4 <= length) store(codes + at, own);
        at = next, values = later;
    }
}
