// The block of the direct convolutions: 8 lanes of VEC channels, by 32 lanes of pixels.

#include "conv.cuh"

constexpr int THREADS = 256, CHANNEL_LANES = 8, PIXEL_LANES = THREADS / CHANNEL_LANES, CHANNELS = CHANNEL_LANES * VEC;

INLINE u32 channel_lane() { return threadIdx.x % CHANNEL_LANES; }
INLINE u32 pixel_lane() { return threadIdx.x / CHANNEL_LANES; }

// A Strip is one block's part of a filter gradient: CHANNELS channels by STRIP_TERMS terms, over a split of the pixels.
struct Strip {
    u32 first_term, first_channel, split;
    T sums[STRIP_TERMS][VEC] = {};

    INLINE Strip(Divisor term_strips, Divisor channel_strips) : split(blockIdx.x) {
        first_term = term_strips.split(split) * STRIP_TERMS;
        first_channel = channel_strips.split(split) * CHANNELS;
    }

    // write adds up the sums of all the pixel lanes.
    INLINE void write(T* partials, u32 channels, const Walk& walk) const {
        __shared__ T of_warp[THREADS / 32][CHANNELS][STRIP_TERMS];
#pragma unroll
        for (int term = 0; term < STRIP_TERMS; term++) {
#pragma unroll
            for (int i = 0; i < VEC; i++) {
                T sum = sums[term][i];
                for (int step = CHANNEL_LANES; step < 32; step *= 2) sum += __shfl_xor_sync(~0u, sum, step);
                if (threadIdx.x % 32 < CHANNEL_LANES) of_warp[threadIdx.x / 32][channel_lane() * VEC + i][term] = sum;
            }
        }
        __syncthreads();
        for (u32 i = threadIdx.x; i < CHANNELS * STRIP_TERMS; i += THREADS) {
            u32 channel = i / STRIP_TERMS, term = i % STRIP_TERMS;
            if (first_channel + channel >= channels || first_term + term > walk.terms) continue;
            T sum = 0;
#pragma unroll
            for (int warp = 0; warp < THREADS / 32; warp++) sum += of_warp[warp][channel][term];
            partials_of(partials, split, channels, first_channel + channel, walk)[first_term + term] = sum;
        }
    }
};
