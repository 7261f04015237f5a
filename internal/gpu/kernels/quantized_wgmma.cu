// A quantised convolution on Hopper's tensor cores, in tiles of 64 channels by RUNS × 8 pixels.
//
// A tile's pixels are strips, each 8 wide and a few rows high. All that they
// read is widened once into a patch in shared memory, where 16 channels of a
// pixel take 16 bytes. The runs lie evenly spaced there, so a tap of the filter
// is only another start address for the instruction. A stride splits the patch
// into phases, within which the pixels that a tap reads are adjacent again.
//
// Blocks persist. A few warps fill a ring of patches, and one thread feeds a ring
// of pieces of the filter through the copy engine. Two warpgroups take alternate
// tiles: while one has the tensor cores, the other runs its epilogue.
//
// A step is one tap of a chunk of 32 channels. WGMMA is its instruction, on the array sums.
#include "hopper.cuh"
#include "quantized_tile.cuh"

constexpr int GROUP = 128, TILE_CHANNELS = 64, STEP_BYTES = TILE_CHANNELS * 32;
constexpr int MAX_DEPTH = 16 / X_BITS, MAX_SLOTS = 16, MAX_STEPS = 256;
constexpr int WIDENERS = THREADS - 2 * GROUP - 32, EACH = THREADS == 4 * GROUP ? 2 : 5;  // pixels for a thread at once

// A ring has so many slots, of which each tile fills a number.
struct RingShape { u32 start, slot_bytes, slots, laps_each, slots_each, flip; };

struct Problem {
    Output out;
    Input in;
    Reach reach;
    Divisor channel_tiles, strips_across, strips_down;
    Divisor patch_columns, patch_rows, phases_across;
    u32 images, rows, columns, tiles;
    u32 strips_shift, strip_rows, patch_pixels;  // a tile has 1 << strips_shift strips
    u32 chunks, depth, taps, piece_steps;        // a patch has depth chunks
    RingShape patches, pieces;                   // without a flip, the pieces are copied only once
    u16 starts[MAX_STEPS];                       // of each step in a patch, in pixels
};

struct Barriers { u64 full[MAX_SLOTS], empty[MAX_SLOTS]; };

// A Ring is a position among the slots.
struct Ring {
    const RingShape& shape;
    u32 barriers, memory, slot = 0, parity = 0;

    INLINE u32 data() const { return memory + shape.start + slot * shape.slot_bytes; }
    INLINE u32 full() const { return barriers + 8 * slot; }
    INLINE u32 empty() const { return full() + 8 * MAX_SLOTS; }
    INLINE void advance(u32 slots = 1) {
        if ((slot += slots) >= shape.slots) slot -= shape.slots, parity ^= shape.flip;
    }
    INLINE void skip_tile() {
        parity ^= shape.laps_each & shape.flip;
        advance(shape.slots_each);
    }
};

INLINE void arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }

struct Tile { u32 first_channel, first_strip; };

INLINE Tile locate_tile(const Problem& p, u32 index) {
    const u32 first_channel = p.channel_tiles.split(index) * TILE_CHANNELS;
    return {first_channel, index << p.strips_shift};
}

struct Pixel { u32 image, row, column; };

// locate_run gives the first pixel of a run. The runs go through a row of all the tile's strips, then the next.
INLINE Pixel locate_run(const Problem& p, const Tile& tile, u32 strip, u32 row) {
    u32 image = tile.first_strip + (strip & (1 << p.strips_shift) - 1);
    const u32 column = p.strips_across.split(image) * 8;
    row += p.strips_down.split(image) * p.strip_rows;
    return {image, row, column};
}

// locate_source gives the place in the input of a patch's pixel, and false for padding.
INLINE bool locate_source(const Problem& p, const Tile& tile, u32 pixel, u32& at) {
    const u32 across = p.patch_columns.split(pixel);
    u32 phase = pixel >> p.strips_shift;
    const Pixel first = locate_run(p, tile, pixel, p.patch_rows.split(phase));
    const u32 column = (first.column + across) * p.in.x.stride + p.phases_across.split(phase) - p.in.x.pad;
    const u32 row = first.row * p.in.y.stride + phase - p.in.y.pad;
    at = first.image * p.in.blocks * p.in.pixels + row * p.in.x.size + column;
    return first.image < p.images && row < p.in.y.size && column < p.in.x.size;
}

// fill_patch has all the loads for EACH pixels under way before it needs the first, or the slot.
INLINE void fill_patch(const Ring& ring, const Block* x, const Problem& p, const Tile& tile, u32 first_block, u32 depth) {
#pragma unroll 1
    for (u32 first = 0; first < p.patch_pixels; first += EACH * WIDENERS) {
        const u32 pixel = first + threadIdx.x - 2 * GROUP;
        Block blocks[MAX_DEPTH][EACH][4];
        u32 at[EACH];
        bool inside[EACH];
#pragma unroll
        for (int i = 0; i < EACH; i++) inside[i] = locate_source(p, tile, pixel + i * WIDENERS, at[i]) && pixel + i * WIDENERS < p.patch_pixels;
#pragma unroll
        for (int chunk = 0; chunk < MAX_DEPTH; chunk++) {
            if (chunk >= depth) break;
#pragma unroll
            for (int k = 0; k < 4 * EACH; k++) {
                const u32 block = min(first_block + 4 * chunk + k / EACH, p.in.blocks - 1);
                blocks[chunk][k % EACH][k / EACH] = p.in.read(x, at[k % EACH] + block * p.in.pixels, inside[k % EACH]);
            }
        }
        if (first == 0) barrier_wait(ring.empty(), ring.parity ^ 1);
#pragma unroll
        for (int chunk = 0; chunk < MAX_DEPTH; chunk++) {
            if (chunk >= depth) break;
#pragma unroll
            for (int k = 0; k < 2 * EACH; k++) {
                const int i = k % EACH, half = k / EACH;
                const uint2 low = p.in.widen(blocks[chunk][i][2 * half]), high = p.in.widen(blocks[chunk][i][2 * half + 1]);
                const u32 to = ring.data() + ((2 * chunk + half) * p.patch_pixels + pixel + i * WIDENERS) * 16;
                if (pixel + i * WIDENERS < p.patch_pixels) {
                    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(low.x), "r"(low.y), "r"(high.x), "r"(high.y) : "memory");
                }
            }
        }
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    arrive(ring.full());
}

INLINE void produce_patches(Ring ring, const Block* x, const Problem& p) {
    for (u32 index = blockIdx.x; index < p.tiles; index += gridDim.x) {
        const Tile tile = locate_tile(p, index);
        for (u32 chunk = 0; chunk < p.chunks; chunk += p.depth, ring.advance()) {
            fill_patch(ring, x, p, tile, p.reach.first_block(tile.first_channel) + 4 * chunk, min(p.depth, p.chunks - chunk));
        }
    }
}

INLINE void produce_pieces(Ring ring, const u8* filter, const Problem& p) {
    for (u32 index = blockIdx.x; index < p.tiles; index += gridDim.x) {
        const u8* from = filter + u64(locate_tile(p, index).first_channel) * p.chunks * p.taps * 32;
        for (u32 chunk = 0; chunk < p.chunks; chunk += p.depth) {
            const u32 steps = min(p.depth, p.chunks - chunk) * p.taps;
#pragma unroll 1
            for (u32 step = 0; step < steps; step += p.piece_steps, ring.advance()) {
                const u32 bytes = min(p.piece_steps, steps - step) * STEP_BYTES;
                barrier_wait(ring.empty(), ring.parity ^ 1);
                barrier_expect(ring.full(), bytes);
                asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                             ::"r"(ring.data()), "l"(from), "r"(bytes), "r"(ring.full()) : "memory");
                from += bytes;
            }
        }
        if (!p.pieces.flip) return;
    }
}

typedef int Sums[4 * RUNS];

// An operand is made of boxes of 8 lines by 16 bytes. Its description counts in units of 16 bytes.
INLINE u32 operand_start(u32 address, u32 to_next_16_bytes) { return to_next_16_bytes << 16 | address / 16 & 0x3fff; }
INLINE u64 operand(u32 start, u32 to_next_8_lines) { return u64(to_next_8_lines) << 32 | start; }

INLINE void wgmma(Sums& sums, u64 a, u64 b, u32 accumulate) { WGMMA; }

// pin keeps the compiler from moving any use of the sums across this point.
INLINE void pin(Sums& sums) {
#pragma unroll
    for (int i = 0; i < 4 * RUNS; i++) asm volatile("" : "+r"(sums[i])::"memory");
}

template <int COUNT> INLINE void multiply_steps(Sums& sums, u32& filter, u32 patch, u32& step, u32 chunk, const Problem& p) {
    pin(sums);
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        wgmma(sums, operand(filter + i * STEP_BYTES / 16, 8), operand(patch + (p.starts + step)[i], p.patch_columns.value), i | chunk | step);
    }
    wgmma_commit();
    filter += COUNT * STEP_BYTES / 16, step += COUNT;
}

// Spent holds the barriers of the slots that the last instructions read, or 0.
struct Spent {
    u32 piece = 0, patch = 0;
    INLINE void release() const {
        if (threadIdx.x % 32 == 0 && piece) arrive(piece);
        if (threadIdx.x % 32 == 0 && patch) arrive(patch);
    }
};

// multiply_tile returns with its last piece under way.
INLINE Spent multiply_tile(Sums& sums, Ring& patches, Ring& pieces, const Problem& p) {
    Spent spent;
    u32 chunk = 0, step = 0;
#pragma unroll 1
    do {
        const u32 steps = min(p.depth, p.chunks - chunk) * p.taps, end = min(step + p.piece_steps, steps);
        if (step == 0) barrier_wait(patches.full(), patches.parity);
        barrier_wait(pieces.full(), pieces.parity);
        u32 filter = operand_start(pieces.data(), TILE_CHANNELS);
        const u32 patch = operand_start(patches.data(), p.patch_pixels);
#pragma unroll 1
        for (u32 odd = (end - step) % 3; odd > 0; odd--) multiply_steps<1>(sums, filter, patch, step, chunk, p);
#pragma unroll 1
        while (step < end) multiply_steps<3>(sums, filter, patch, step, chunk, p);
        wgmma_wait<1>();
        spent.release();
        spent = {p.pieces.flip ? pieces.empty() : 0, step == steps ? patches.empty() : 0};
        pieces.advance();
        if (step == steps) step = 0, chunk += p.depth, patches.advance();
    } while (chunk < p.chunks);
    return spent;
}

INLINE void consume(Ring patches, Ring pieces, const Terms* terms, OUTPUT_PARAMETERS, const Problem& p, int group) {
    if (group == 1) patches.skip_tile(), pieces.skip_tile();
    for (u32 index = blockIdx.x + group * gridDim.x; index < p.tiles; index += 2 * gridDim.x) {
        const Tile tile = locate_tile(p, index);
        const Slice slice(p.out, tile.first_channel + threadIdx.x % GROUP / 32 * 16, terms, bias, multipliers);
        const Pixel first = locate_run(p, tile, threadIdx.x, threadIdx.x % RUNS >> p.strips_shift);
        const Run runs = {first.image * p.out.blocks * p.out.pixels + first.row * p.columns + first.column,
                          first.image < p.images && first.row < p.rows ? min(p.columns - first.column, 8) : 0};

        // The groups take turns, through barriers 1 and 2, so that neither is ever a lap ahead on a ring.
        if (index >= gridDim.x) asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(2 * GROUP) : "memory");
        Sums sums;
        const Spent spent = multiply_tile(sums, patches, pieces, p);
        if (index + gridDim.x < p.tiles) asm volatile("bar.arrive %0, %1;" ::"r"(2 - group), "n"(2 * GROUP) : "memory");
        wgmma_wait<0>();
        pin(sums);
        spent.release();
        patches.skip_tile(), pieces.skip_tile();
        slice.finish(sums, runs, y, bias, residual, residual_scale, fault);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
quantized_wgmma(const Block* __restrict__ x, const Terms* terms, const u8* filter, OUTPUT_PARAMETERS, const __grid_constant__ Problem p) {
    extern __shared__ __align__(128) u8 memory[];
    const u32 start = shared_address(memory);
    const Ring patches = {p.patches, start, start}, pieces = {p.pieces, start + u32(sizeof(Barriers)), start};
    if (threadIdx.x < MAX_SLOTS) {
        barrier_init(patches.full() + 8 * threadIdx.x, WIDENERS);
        barrier_init(pieces.full() + 8 * threadIdx.x, 1);
        barrier_init(patches.empty() + 8 * threadIdx.x, GROUP / 32);
        barrier_init(pieces.empty() + 8 * threadIdx.x, GROUP / 32);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();

    const int group = __shfl_sync(~0u, threadIdx.x / GROUP, 0);
    if (group < 2) consume(patches, pieces, terms, y, bias, residual, multipliers, residual_scale, fault, p, group);
    else if (threadIdx.x < 2 * GROUP + WIDENERS) produce_patches(patches, x, p);
    else if (threadIdx.x == 2 * GROUP + WIDENERS) produce_pieces(pieces, filter, p);
}
