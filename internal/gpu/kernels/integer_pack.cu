// Packs the filter of an op.IntegerConv, with a block of threads for each output channel.
#include "quantized.cuh"

struct Filter {
    i64 strides[4];
    u32 outputs, group_outputs, group_slots, inputs, taps_across, terms, steps;
    int code, centre;

    // read returns a term of a channel's sum. Terms run over the inputs first, and then over the taps.
    INLINE int read(const void* w, u32 channel, u32 term) const {
        const u32 tap = term / inputs;
        return read_code(w, code, channel * strides[0] + term % inputs * strides[1] + tap / taps_across * strides[2] + tap % taps_across * strides[3]);
    }
};

constexpr int THREADS = 128;

// A group's channels fill slots, in whole tiles of 32. A tile's order gives each thread of integer_mma the sums of 8 adjacent channels.
KERNEL(THREADS) pack_tiles(const void* w, Terms* terms, u32* tiles, const __grid_constant__ Filter f, const __grid_constant__ Zeros zeros) {
    const u32 slot = zeros.first + blockIdx.x, in_group = slot % f.group_slots, channel = slot / f.group_slots * f.group_outputs + in_group;
    const u32 eight = slot % 8 / 2, column = slot % 32 / 8 * 2 + slot % 2;
    int sum = 0;
    for (u32 i = threadIdx.x; i < f.steps * 16; i += THREADS) {
        u32 word = 0;
        for (u32 term = 4 * i; term < min(4 * i + 4, f.terms) && in_group < f.group_outputs; term++) {
            const int centred = f.read(w, channel, term) - f.centre;
            sum += centred;
            word |= u32(centred & 255) << term % 4 * 8;
        }
        tiles[((u64(slot / 32) * f.steps + i / 16) * 4 + eight) * 128 + column * 16 + i % 16] = word;
    }

    __shared__ int sums[THREADS / 32];
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
    __syncthreads();
    // The terms that fill the last step count too. They are read as padding.
    const int remainder = zeros.of[blockIdx.x] - f.centre;
    if (threadIdx.x == 0) terms[slot] = {sums[0] + sums[1] + sums[2] + sums[3] - remainder * int(f.steps * 64), remainder};
}

KERNEL(THREADS) pack_depthwise(const void* w, int* taps, const __grid_constant__ Filter f, const __grid_constant__ Zeros zeros) {
    const u32 channel = zeros.first + blockIdx.x;
    for (u32 tap = threadIdx.x; tap < f.terms; tap += THREADS) taps[u64(tap) * f.outputs + channel] = f.read(w, channel, tap) - zeros.of[blockIdx.x];
}
