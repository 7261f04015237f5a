// A convolution of channels-last bytes, on the integer tensor cores of sm_75 and later.
//
// A warp takes a tile of SLICES × 16 pixels by 32 channels, and reads both operands from the cache straight into registers.
// A step covers 64 terms, of which a thread has 16 adjacent ones, in pieces of PIECE bytes that each lie in one tap.
// Where tiles are few, the warps of a block share out the steps of a tile, and add up their sums through shared memory.
#include "integer.cuh"

constexpr int WARPS = 8, EIGHTS = 4, PIXELS = 2 * SLICES, PIECES = 16 / PIECE;

struct Problem {
    Layer l;
    Divisor channel_tiles, group_tiles, group_inputs;
    u32 group_outputs, tiles, terms, steps;
    u32 shares_shift, share_steps;  // A tile has 1 << shares_shift warps.
    int off_centre;
};

INLINE void multiply_quarter(int* sums, u32 a, u32 b) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+r"(sums[0]), "+r"(sums[1]) : "r"(a), "r"(b));
}

// multiply adds 32 terms. The sums are two channels of the upper pixel, and then of the lower one.
INLINE void multiply(int* sums, const u32* upper, const u32* lower, const u32* weights) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(weights[0]), "r"(weights[1]));
#else
#pragma unroll
    for (int i = 0; i < 2; i++) {
        multiply_quarter(sums, upper[i], weights[i]);
        multiply_quarter(sums + 2, lower[i], weights[i]);
    }
#endif
}

struct Operands { Vec<u32, 4> filter[EIGHTS], input[PIXELS]; };

// A Reader fetches a thread's operands. Its pixels are 8 apart.
struct Reader {
    const Problem& p;
    const u8* x;  // at the group's first channel
    const u32* filter;
    u32 padding;
    Window windows[PIXELS];

    INLINE void fetch(Operands& to, u32 step) const {
#pragma unroll
        for (int i = 0; i < EIGHTS; i++) to.filter[i] = load<4>(filter + (u64(step) * EIGHTS + i) * 128);
#pragma unroll
        for (int piece = 0; piece < PIECES; piece++) {
            const u32 term = step * 64 + threadIdx.x % 4 * 16 + piece * PIECE;
            u32 index = term;
            const u8* from = x + p.group_inputs.split(index);
            const Tap tap(p.l, index);
#pragma unroll
            for (int i = 0; i < PIXELS; i++) {
                const bool inside = term < p.terms && tap.is_inside(p.l, windows[i]);
                const u8* at = from + tap.offset(p.l, windows[i]);
                if constexpr (PIECE == 1) {
                    const u32 code = inside ? *at : padding & 255;
                    to.input[i][piece / 4] = (piece % 4 ? to.input[i][piece / 4] : 0) | code << piece % 4 * 8;
                } else {
                    constexpr int WORDS = (PIECE + 3) / 4;
                    Vec<u32, WORDS> words;
#pragma unroll
                    for (int k = 0; k < WORDS; k++) words[k] = padding;
                    if (inside) words = load<WORDS>(reinterpret_cast<const u32*>(at));
#pragma unroll
                    for (int k = 0; k < WORDS; k++) to.input[i][piece * WORDS + k] = words[k];
                }
            }
        }
    }
};

// The last set of each slice has the plain sums of the input, which a filter with remainders needs.
typedef int Sums[SLICES][EIGHTS + 1][4];

INLINE void multiply_step(Sums& sums, const Operands& operands, const Problem& p) {
    const u32 ones[] = {0x01010101, 0x01010101};
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++) {
        u32 upper[4], lower[4];
#pragma unroll
        for (int k = 0; k < 4; k++) upper[k] = operands.input[2 * slice][k] ^ p.l.flip, lower[k] = operands.input[2 * slice + 1][k] ^ p.l.flip;
#pragma unroll
        for (int k = 0; k < 4; k += 2) {
#pragma unroll
            for (int i = 0; i < EIGHTS; i++) multiply(sums[slice][i], upper + k, lower + k, operands.filter[i].at + k);
            if (p.off_centre) multiply(sums[slice][EIGHTS], upper + k, lower + k, ones);
        }
    }
}

// The packed filter is [tile][step][EIGHTS][lane][16], and the Terms are for the 32 channels of each tile.
KERNEL(32 * WARPS) integer_mma(const u8* x, const u8* zero, const Terms* terms, const u32* filter, EPILOGUE_PARAMETERS, const __grid_constant__ Problem p) {
    __shared__ int4 partial[WARPS][2][2][32];
    const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, shares = 1 << p.shares_shift, share = warp & shares - 1;
    const u32 tile = (blockIdx.x * u64(blockDim.x / 32) + warp) >> p.shares_shift;
    u32 pixel_tile = min(tile, p.tiles - 1);
    const u32 channel_tile = p.channel_tiles.split(pixel_tile), first_pixel = pixel_tile * SLICES * 16 + lane / 4;
    u32 group = channel_tile;
    const u32 in_group = p.group_tiles.split(group) * 32 + lane % 4 * 8;
    const u32 first_step = share * p.share_steps, end_step = min(first_step + p.share_steps, p.steps);

    // The filter is constant, so it can be on its way while the kernel before this one ends.
    filter += u64(channel_tile) * p.steps * EIGHTS * 128;
    for (u32 line = first_step * 16 + lane; line < min(end_step, first_step + 16) * 16; line += 32) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(filter + line * 32));
    }
    terms += channel_tile * 32 + lane % 4 * 8;
    asm volatile("prefetch.global.L2 [%0];" ::"l"(terms));
    Reader reader = {p, x + group * p.group_inputs.value, filter + lane * 4};
#pragma unroll
    for (int i = 0; i < PIXELS; i++) reader.windows[i].aim(p.l, first_pixel + 8 * i);
    await_earlier_kernels();

    reader.padding = padding_word(p.l, zero);
    Sums sums = {};
    Operands even, odd;
    if (first_step < end_step) reader.fetch(even, first_step);
    Epilogue<8> epilogue(p.l, group * p.group_outputs + in_group, int(p.group_outputs - in_group));
    if (SLICES == 1) epilogue.read_factors(scale, bias);  // A small problem hides this wait, and a large one has no registers to spare.
#pragma unroll 1
    for (u32 step = first_step + 1; step <= end_step; step += 2) {
        if (step < end_step) reader.fetch(odd, step);
        multiply_step(sums, even, p);
        if (step >= end_step) break;
        if (step + 1 < end_step) reader.fetch(even, step + 1);
        multiply_step(sums, odd, p);
    }

    if (SLICES > 1) epilogue.read_factors(scale, bias);
    const Vec<Terms, 8> own = load<8>(terms);
    const T scalars[] = {SCALARS(SCALAR) 0};
    const u32 unsigned_zero = (reader.padding ^ p.l.flip) & 255;
#pragma unroll 1
    for (int slice = 0; slice < SLICES; slice++) {
        int totals[2][8];
#pragma unroll
        for (int i = 0; i < 16; i++) totals[i / 8][i % 8] = sums[0][i % 8 / 2][i / 8 * 2 + i % 2] - u32(own[i % 8].remainder) * sums[0][EIGHTS][i / 8 * 2];
#pragma unroll
        for (int i = 0; i < (SLICES - 1) * (EIGHTS + 1) * 4; i++) {  // Only a constant can name a register.
            sums[i / 20][i / 4 % 5][i % 4] = sums[i / 20 + 1][i / 4 % 5][i % 4];
        }
        if (shares > 1) {
            if (slice > 0) __syncthreads();
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const int* four = totals[i / 2] + i % 2 * 4;
                partial[warp][i / 2][i % 2][lane] = {four[0], four[1], four[2], four[3]};
            }
            __syncthreads();
        }
        // The first two warps of a tile each finish one of a thread's two pixels. A lone warp finishes both.
#pragma unroll 1
        for (u32 half = share; half < 2; half += shares) {
            const u32 pixel = first_pixel + slice * 16 + half * 8;
            if (tile >= p.tiles || pixel >= p.l.pixels || epilogue.count <= 0) break;
            const Vec<float, 8> others = epilogue.read_other(other, pixel);
            int total[8];
#pragma unroll
            for (int i = 0; i < 8; i++) total[i] = (shares > 1 ? 0 : half ? totals[1][i] : totals[0][i]) - unsigned_zero * own[i].sum;
#pragma unroll 2
            for (u32 from = warp - share; shares > 1 && from < warp - share + shares; from++) {
#pragma unroll
                for (int i = 0; i < 2; i++) {
                    const int4 four = partial[from][half][i][lane];
                    total[4 * i] += u32(four.x), total[4 * i + 1] += u32(four.y), total[4 * i + 2] += u32(four.z), total[4 * i + 3] += u32(four.w);
                }
            }
            epilogue.finish(total, others, pixel, scalars, y);
        }
    }
}
