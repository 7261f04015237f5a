// Packs a quantised filter for the tensor cores, with a block of threads for each output channel.
//
// A tile of channels is a list of steps, each the left operand of one round of
// instructions, in slices of 16 rows. Rows r and r + 8 of a slice are channels
// 2r and 2r + 1, so that one thread gets the sums of both.
#include "quantized.cuh"

enum Arrangement { MMA_BYTES, MMA_NIBBLES, WGMMA_BYTES };

struct Filter {
    Reach reach;
    int arrangement, code;
    int evens_first;  // the order in which widen leaves a block of 4-bit input
    int off_centre, centre;
    u32 outputs, taps, blocks, steps, tile_channels;
};

constexpr int ROW_WORDS = 8, THREADS = 128;

// A Piece is one word of a row in a step: what it holds, and where in the step it goes.
struct Piece { u32 tap, block, first_lane, at; };

INLINE Piece locate(const Filter& f, u32 channel, u32 step, u32 word) {
    const u32 slice = channel / 16, pair = channel % 16 / 2, odd = channel % 2;
    if (f.arrangement == WGMMA_BYTES) {
        const u32 row = slice * 16 + odd * 8 + pair;
        return {step % f.taps, step / f.taps * 4 + word / 2, word % 2 * 4, (word / 4 * f.tile_channels + row) * 4 + word % 4};
    }
    const u32 unit = f.arrangement == MMA_NIBBLES ? step * 8 + word : step * 4 + word % 4;
    const u32 first_lane = f.arrangement == MMA_NIBBLES ? 0 : word / 4 * 4;
    return {unit / f.blocks, unit % f.blocks, first_lane, (slice * 32 + pair * 4 + word % 4) * 4 + word / 4 * 2 + odd};
}

KERNEL(THREADS) quantized_pack(const void* w, Terms* terms, u32* tiles, const __grid_constant__ Filter f, const __grid_constant__ Zeros zeros) {
    const u32 channel = zeros.first + blockIdx.x, in_tile = channel % f.tile_channels;
    const u32 inputs = f.reach.group_inputs, filter_blocks = (inputs + LANES - 1) / LANES;
    const u32 first_input = f.reach.first_block(channel - in_tile) * LANES - f.reach.group_outputs.divide(channel) * inputs;
    const int zero = zeros.of[blockIdx.x], remainder = f.off_centre && channel < f.outputs ? zero - f.centre : 0;
    const int bits = f.arrangement == MMA_NIBBLES ? 4 : 8;
    u32* tile = tiles + u64(channel - in_tile) * f.steps * ROW_WORDS;

    int sum = 0;
    for (u32 i = threadIdx.x; i < f.steps * ROW_WORDS; i += THREADS) {
        const Piece piece = locate(f, in_tile, i / ROW_WORDS, i % ROW_WORDS);
        u32 word = 0;
        for (int shift = 0, place = piece.first_lane; shift < 32; shift += bits, place++) {
            const u32 input = first_input + piece.block * LANES + (f.evens_first ? place % 4 * 2 + place / 4 : place);
            int centred = 0;
            if (channel < f.outputs && input < inputs && piece.tap < f.taps) {
                centred = read_code(w, f.code, ((i64(channel) * filter_blocks + input / LANES) * f.taps + piece.tap) * LANES + input % LANES) - zero;
            }
            sum += centred;
            word |= (centred + remainder & (1u << bits) - 1) << shift;
        }
        tile[u64(i / ROW_WORDS) * f.tile_channels * ROW_WORDS + piece.at] = word;
    }

    __shared__ int sums[THREADS / 32];
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x == 0) terms[channel] = {sums[0] + sums[1] + sums[2] + sums[3], remainder};
}
