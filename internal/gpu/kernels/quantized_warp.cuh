// One warp's part of a quantised convolution of any geometry, on the integer tensor cores of sm_75 and later.
//
// A block of 8 channels is just what one thread gives to an instruction, so
// both operands go from the cache straight to registers, and warps work alone.
// A warp takes SLICES × 16 channels of RUNS × 8 pixels. The sum runs over units,
// each a tap and a block. With NIBBLES, the product itself is in 4 bits.
#include "quantized_tile.cuh"

constexpr int UNITS = NIBBLES ? 2 : 1;  // for each thread in a step

struct Problem {
    Output out;
    i64 bias_strides[3];  // between images, rows and columns
    Input in;
    Reach reach;
    Divisor channel_tiles, image_runs, columns, blocks, taps_across;
    u32 runs, steps;
    int off_centre, bias_varies;
};

#if NIBBLES
#define TYPES ".row.col.s32.s4.u4.s32 "
#define SHAPE "m16n8k64"
#define QUARTER_SHAPE "m8n8k32"
#else
#define TYPES ".row.col.s32.s8.u8.s32 "
#define SHAPE "m16n8k32"
#define QUARTER_SHAPE "m8n8k16"
#endif

INLINE void multiply_quarter(int* sums, u32 a, u32 b) {
    asm("mma.sync.aligned." QUARTER_SHAPE TYPES "{%0, %1}, {%2}, {%3}, {%0, %1};" : "+r"(sums[0]), "+r"(sums[1]) : "r"(a), "r"(b));
}

INLINE void multiply(int* sums, uint4 a, uint2 b) {
    if constexpr (QUARTERS) {
        multiply_quarter(sums, a.x, b.x);
        multiply_quarter(sums + 2, a.y, b.x);
        multiply_quarter(sums, a.z, b.y);
        multiply_quarter(sums + 2, a.w, b.y);
    } else {
        asm("mma.sync.aligned." SHAPE TYPES "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3]) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    }
}

struct Pixel { u32 image, row, column; };

// locate gives a pixel of a run. Those past the end are some pixel of the last image.
INLINE Pixel locate(const Problem& p, u32 run, u32 i) {
    u32 image = min(run, p.runs - 1), row = min(p.image_runs.split(image) * 8 + i, p.out.pixels - 1);
    const u32 column = p.columns.split(row);
    return {image, row, column};
}

struct Operands {
    uint4 filter[SLICES];
    Block input[RUNS][UNITS];
};

// A Reader fetches a thread's operands.
struct Reader {
    const Problem& p;
    const Block* x;
    const uint4* filter;
    u32 first_block, top[RUNS], left[RUNS], origin[RUNS];

    INLINE void aim(u32 first_run) {
#pragma unroll
        for (int j = 0; j < RUNS; j++) {
            const Pixel pixel = locate(p, first_run + j, threadIdx.x % 32 / 4);
            top[j] = pixel.row * p.in.y.stride - p.in.y.pad;
            left[j] = pixel.column * p.in.x.stride - p.in.x.pad;
            origin[j] = pixel.image * p.in.blocks * p.in.pixels + top[j] * p.in.x.size + left[j];
        }
    }

    INLINE void fetch(Operands& to, u32 step) const {
#pragma unroll
        for (int i = 0; i < SLICES; i++) to.filter[i] = (filter + u64(step) * (SLICES * 32))[i * 32];
#pragma unroll
        for (int i = 0; i < UNITS; i++) {
            u32 tap = (step * UNITS + i) * 4 + threadIdx.x % 4;
            const u32 block = min(first_block + p.blocks.split(tap), p.in.blocks - 1);
            const u32 across = p.taps_across.split(tap) * p.in.x.dilation, down = tap * p.in.y.dilation;
            const u32 offset = block * p.in.pixels + down * p.in.x.size + across;
#pragma unroll
            for (int j = 0; j < RUNS; j++) {
                to.input[j][i] = p.in.read(x, origin[j] + offset, top[j] + down < p.in.y.size && left[j] + across < p.in.x.size);
            }
        }
    }
};

// The last slice of sums has the plain sums of the input, which a filter with remainders needs.
typedef int Sums[SLICES + 1][4 * RUNS];

INLINE void multiply_step(Sums& sums, const Operands& operands, const Problem& p) {
    constexpr u32 ONES = NIBBLES ? 0x11111111 : 0x01010101;
    uint2 input[RUNS];
#pragma unroll
    for (int j = 0; j < RUNS; j++) {
        input[j] = NIBBLES ? uint2{operands.input[j][0][0], operands.input[j][UNITS - 1][0]} : p.in.widen(operands.input[j][0]);
#pragma unroll
        for (int i = 0; i < SLICES; i++) multiply(sums[i] + 4 * j, operands.filter[i], input[j]);
    }
    if (p.off_centre) {
#pragma unroll
        for (int j = 0; j < RUNS; j++) multiply(sums[SLICES] + 4 * j, {ONES, ONES, ONES, ONES}, input[j]);
    }
}

// add_bias adds a bias that differs between pixels.
INLINE void add_bias(int (&sums)[4 * RUNS], const Slice& slice, const int* bias, const Problem& p, u32 first_run, const Run& runs, Fault* fault) {
    bool wrapped = false;
#pragma unroll
    for (int i = 0; i < 2 * RUNS; i++) {
        const Pixel pixel = locate(p, first_run + i / 2, threadIdx.x % 4 * 2 + i % 2);
        const int* from = bias + pixel.image * p.bias_strides[0] + pixel.row * p.bias_strides[1] + pixel.column * p.bias_strides[2];
        u32 at;
        const bool found = slice.find(runs, i / 2, i % 2, at);
#pragma unroll
        for (int c = 0; c < 2; c++) {
            int& sum = sums[i / 2 * 4 + 2 * c + i % 2];
            const int own = slice.bias_of(from, c);
            int total = sum + slice.offsets[c];
            wrapped |= add_wraps(total, own) & found;
            sum += u32(own);
        }
    }
    if (wrapped) fault->raise(SUM_OVERFLOW, 0, 0);
}

// convolve computes the warp's tile. It stores nothing for the runs from end_run on.
INLINE void convolve(const Block* x, const Terms* terms, const uint4* filter, OUTPUT_PARAMETERS, const Problem& p,
                     u32 first_channel, u32 first_run, u32 end_run) {
    const u32 lane = threadIdx.x % 32;
    Reader reader = {p, x, filter + u64(first_channel) * p.steps * 2 + lane, p.reach.first_block(first_channel)};
    reader.aim(first_run);
    Sums sums = {};
    Operands even, odd;
    reader.fetch(even, 0);
#pragma unroll 1
    for (u32 step = 1;; step += 2) {
        if (step < p.steps) reader.fetch(odd, step);
        multiply_step(sums, even, p);
        if (step >= p.steps) break;
        if (step + 1 < p.steps) reader.fetch(even, step + 1);
        multiply_step(sums, odd, p);
        if (step + 1 >= p.steps) break;
    }

    u32 image = first_run + lane;
    const u32 pixel = p.image_runs.split(image) * 8;
    const Run runs = {image * p.out.blocks * p.out.pixels + pixel, first_run + lane < end_run ? min(p.out.pixels - pixel, 8) : 0};
#pragma unroll 1
    for (int done = 0; done < SLICES; done++) {
        const Slice slice(p.out, first_channel + 16 * done, terms, p.bias_varies ? nullptr : bias, multipliers);
        int current[4 * RUNS];
#pragma unroll
        for (int i = 0; i < 4 * RUNS; i++) {
            current[i] = sums[0][i] - u32(slice.remainders[i / 2 % 2]) * sums[SLICES][i / 4 * 4 + i % 2];
#pragma unroll
            for (int next = 1; next < SLICES; next++) sums[next - 1][i] = sums[next][i];  // Only a constant can name a register.
        }
        if (p.bias_varies) add_bias(current, slice, bias, p, first_run, runs, fault);
        slice.finish(current, runs, y, bias, residual, residual_scale, fault);
    }
}
