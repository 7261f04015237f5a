// A forward convolution of half types on Hopper, for layers that are too small or too thin for a pipeline of tiles.
//
// A block keeps its share of a constant filter in shared memory, and fetches it while the kernel ahead still runs. A warp
// sums 16 pixels of CHANNELS channels, and loads its pixels straight into the registers that the tensor cores read.
// The steps may be cut into parts, among a block's warps and a cluster's blocks. Those add their sums in a fixed order.
#include "conv_resident.cuh"
#include "overlap.cuh"
#include "program.cuh"
#include "transfer.cuh"

typedef ELEMENT E;

constexpr int STEP_BYTES = CHANNELS * STEP_TERMS * 2, STEP_TAPS = STEP_TERMS / WIDTH;

// A piece is 8 pixels by 32 channels of a warp's sums, of which a lane has 8 channels.
constexpr int PIECES = CHANNELS / 16, PIECE_BYTES = 8 * 32 * 4, OWN_PIECES = HAS_PARTS ? PIECES / 2 : PIECES;

// An Axis says that tap t of position p reads the source at p * stride + origin + t * dilation.
struct Axis {
    Divisor positions;
    u32 taps, extent, stride, origin, dilation, source_step;

    // outside has a bit for each tap that falls in the padding, if the first is at start.
    INLINE u32 outside(u32 start) const {
        u32 bits = 0;
        if (start >= extent || start + (taps - 1) * dilation >= extent) {
#pragma unroll 1
            for (u32 tap = 0; tap < taps; tap++) bits |= u32(start + tap * dilation >= extent) << tap;
        }
        return bits;
    }
};

struct Problem {
    Axis y, x;
    Terms terms;
    Divisor cluster, channel_tiles, pixel_warps, parts;
    u32 pixels, source_image, inputs, outputs, channels;  // inputs and outputs are those of a group
    u32 steps, block_parts, taps_at, inbox_at;  // the last two are offsets in shared memory
    u32 adds_residual;
    float least;  // of a result: 0 for ReLU
};

// A Place is a Pixel's first tap, or a Tap's step from there. A tap is read unless its bits meet the pixel's.
// There is a bit for each row and each column of the filter, and one for terms past the end. Columns that are never padding may share one.
struct alignas(8) Place { u32 offset, bits; };

constexpr u32 NO_TERM = 1u << 31;

// A Tap is the place of one load. Of a pair, the mask keeps the terms that exist.
struct alignas(WIDTH == 2 ? 16 : 8) Tap : Place {
#if WIDTH == 2
    u32 mask;
#endif

    INLINE Tap(const Problem& p, u32 group, u32 step, u32 index) {
        Term term = p.terms.of_lane(step, index % 4, index / 4 * WIDTH);
#if WIDTH == 2
        const Term second = p.terms.of_lane(step, index % 4, index / 4 * WIDTH + 1);
        mask = (term.exists ? 0xffff : 0) | (second.exists ? 0xffff0000 : 0);
        if (!term.exists) term = second, term.channel--;
#endif
        offset = term.y * p.y.dilation * p.y.source_step + term.x * p.x.dilation * p.x.source_step + group * p.inputs + term.channel;
        bits = term.exists ? 1u << term.y | 1u << min(p.y.taps + term.x, 30) : NO_TERM;
    }
};

INLINE Place place_of_pixel(const Problem& p, u32 pixel) {
    u32 image = pixel;
    const u32 left = p.x.positions.split(image) * p.x.stride + p.x.origin, top = p.y.positions.split(image) * p.y.stride + p.y.origin;
    return {image * p.source_image + top * p.y.source_step + left * p.x.source_step,
            pixel < p.pixels ? NO_TERM | p.y.outside(top) | p.x.outside(left) << p.y.taps : ~0u};
}

// What the padding reads. A load that is always made needs no branch, which would keep it from overlapping the others.
__device__ const uint4 zeros = {};

// pin makes the compiler work out a value by this point, so that it can be done during the wait for the kernel ahead.
INLINE void pin(u32& x) { asm volatile("" : "+r"(x)); }
INLINE void pin(const E*& x) { asm volatile("" : "+l"(x)); }

// A Batch is a lane's terms of its two pixels, in DEPTH steps.
struct Batch {
    static constexpr int LOADS = LANE_TERMS / WIDTH;
    const E* addresses[DEPTH][LOADS][2];
    u32 words[DEPTH][2][WIDTH > 1 ? 4 : LANE_TERMS], masks[DEPTH][LOADS];

    // locate takes the first count steps, and zeros for the rest.
    INLINE void locate(const E* source, const Place (&pixels)[2], const Tap* taps, u32 count) {
#pragma unroll
        for (int i = 0; i < DEPTH * LOADS; i++) {
            Place tap = {0, NO_TERM};
            if (i < LOADS || i / LOADS < count) tap = taps[4 * i];
#if WIDTH == 2
            masks[i / LOADS][i % LOADS] = i < LOADS || i / LOADS < count ? taps[4 * i].mask : 0;
#endif
#pragma unroll
            for (int row = 0; row < 2; row++) {
                const E*& address = addresses[i / LOADS][i % LOADS][row];
                pin(address = source + (pixels[row].offset + tap.offset));
                if (pixels[row].bits & tap.bits) address = reinterpret_cast<const E*>(&zeros);
                pin(address);
            }
        }
    }

    INLINE void load() {
#pragma unroll
        for (int i = 0; i < DEPTH * LOADS * 2; i++) {
            const E* from = addresses[i / 2 / LOADS][i / 2 % LOADS][i % 2];
            u32* to = words[i / 2 / LOADS][i % 2] + i / 2 % LOADS;
            if constexpr (WIDTH == 8) asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "l"(from));
            else if constexpr (WIDTH == 2) asm volatile("ld.global.b32 %0, [%1];" : "=r"(*to) : "l"(from));
            else asm volatile("ld.global.u16 %0, [%1];" : "=r"(*to) : "l"(from));
        }
    }

    // fragments gives both halves of a step's terms, as the tensor cores take their A.
    INLINE void fragments(u32 (&a)[2][4], int step) const {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const u32* row = words[step][i % 2];
            if constexpr (WIDTH == 8) a[i / 4][i % 4] = row[i / 2];
            else if constexpr (WIDTH == 2) a[i / 4][i % 4] = row[i / 2] & masks[step][i / 2];
            else a[i / 4][i % 4] = __byte_perm(row[i / 2 * 2], row[i / 2 * 2 + 1], 0x5410);
        }
    }
};

typedef float Sums[CHANNELS / 2];

#if CHANNELS == 64

INLINE void wgmma(Sums& sums, const u32 (&a)[4], u64 b) { MULTIPLY; }

INLINE void multiply(Sums& sums, const Batch& batch, u32 weights, u32 count) {
    constexpr u64 NEXT_TERMS = 128 / 16, NEXT_COLUMNS = 512 / 16;
    const u32 first = NEXT_TERMS << 16 | (weights & 0x3ffff) / 16;
#pragma unroll
    for (int step = 0; step < DEPTH; step++) {
        if (step > 0 && step >= count) break;
        u32 a[2][4];
        batch.fragments(a, step);
#pragma unroll
        for (int i = 0; i < 8; i++) pin(a[i / 4][i % 4]);
        wgmma_begin();
#pragma unroll
        for (int i = 0; i < 2; i++) wgmma(sums, a[i], NEXT_COLUMNS << 32 | u32(first + step * STEP_BYTES / 16 + 2 * i * NEXT_TERMS));
        wgmma_commit();
    }
    wgmma_wait<0>();
#pragma unroll
    for (int i = 0; i < CHANNELS / 2; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

#else

INLINE void multiply(Sums& sums, const Batch& batch, u32 weights, u32 count) {
#pragma unroll
    for (int step = 0; step < DEPTH; step++) {
        if (step > 0 && step >= count) break;
        u32 a[2][4], b[CHANNELS / 8][4];
#pragma unroll
        for (int i = 0; i < CHANNELS / 8; i++) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(b[i][0]), "=r"(b[i][1]), "=r"(b[i][2]), "=r"(b[i][3])
                         : "r"(weights + step * STEP_BYTES + i * 512 + threadIdx.x % 32 * 16));
        }
        batch.fragments(a, step);
#pragma unroll
        for (int i = 0; i < CHANNELS / 4; i++) {
            const int half = i / (CHANNELS / 8), eight = i % (CHANNELS / 8);
            float* own = sums + 4 * eight;
            asm(MULTIPLY " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(own[0]), "+f"(own[1]), "+f"(own[2]), "+f"(own[3])
                : "r"(a[half][0]), "r"(a[half][1]), "r"(a[half][2]), "r"(a[half][3]), "r"(b[eight][2 * half]), "r"(b[eight][2 * half + 1]));
        }
    }
}

#endif

// sum_of is the i-th of a lane's 8 sums in a piece.
INLINE float& sum_of(Sums& sums, int piece, int i) { return sums[piece / 2 * 16 + i / 2 * 4 + piece % 2 * 2 + i % 2]; }

// An Exchange deals the pieces of a tile out to the cluster's blocks. A block's inbox has every part of each of its pieces.
struct Exchange {
    u32 slots[PIECES], barriers[PIECES];  // where this warp's pieces go

    INLINE Exchange(const Problem& p, u32 inbox, u32 barrier, u32 part, u32 first_piece) {
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            u32 own = first_piece + i;
            const u32 block = p.cluster.split(own);
            slots[i] = inbox + (own * p.parts.value + part) * PIECE_BYTES + threadIdx.x % 32 * 16, barriers[i] = barrier;
            if (p.cluster.value > 1) slots[i] = in_block(slots[i], block), barriers[i] = in_block(barrier, block);
            pin(slots[i]), pin(barriers[i]);
        }
    }

    template <bool REMOTE> INLINE void send(Sums& sums) const {
#pragma unroll
        for (int i = 0; i < 2 * PIECES; i++) {
            const int piece = i / 2, j = i % 2 * 4;
            const Vec<float, 4> v = {sum_of(sums, piece, j), sum_of(sums, piece, j + 1), sum_of(sums, piece, j + 2), sum_of(sums, piece, j + 3)};
            if (REMOTE) send_vector(slots[piece] + j * 128, v, barriers[piece]);
            else asm volatile("st.shared.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(slots[piece] + j * 128), "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]) : "memory");
        }
    }
};

// add_parts sums a piece in the inbox. It has an even number of parts.
INLINE Vec<float, 8> add_parts(const u8* piece, u32 parts) {
    Vec<float, 8> sums = {};
    const float* from = reinterpret_cast<const float*>(piece);
#pragma unroll 1
    do {
#pragma unroll
        for (int i = 0; i < 4; i++, from += 128) {
            const Vec<float, 4> terms = load<4>(from);
#pragma unroll
            for (int j = 0; j < 4; j++) sums[i % 2 * 4 + j] += terms[j];
        }
    } while (parts -= 2);
    return sums;
}

INLINE Vec<E, 8> finish(Vec<float, 8> sums, const Vec<E, 8>& residual, const float (&scalars)[4], const Problem& p) {
    if (p.adds_residual) {
#pragma unroll
        for (int i = 0; i < 8; i++) sums[i] += widen(residual[i]);
    }
#pragma unroll
    for (int i = 0; i < 8; i++) {
        T in[] = {sums[i], widen(residual[i])}, out[] = {sums[i]};
        ACTIVATION
        asm("max.NaN.f32 %0, %1, %2;" : "=f"(sums[i]) : "f"(out[0]), "f"(p.least));
    }
    return convert_all<E>(sums);
}

// The bias and the residual may be null. Along x the grid has the cluster's blocks, the tiles of channels and the groups.
// Along y it has tiles of pixels; without parts, a block may take several.
KERNEL(BOUNDS) conv_resident(const E* source, const u8* filter, E* result, const E* bias, const E* residual,
                             float first, float second, float third, const __grid_constant__ Problem p) {
    extern __shared__ __align__(128) u8 memory[];
    release_later_kernels();
    const u32 weights_barrier = shared_address(memory), inbox_barrier = weights_barrier + 8, weights = weights_barrier + 128;
    const u32 lane = threadIdx.x % 32, warp = __shfl_sync(~0u, threadIdx.x / 32, 0), warps = blockDim.x / 32;
    u32 tile = blockIdx.x, part = warp;
    const u32 rank = HAS_PARTS ? p.cluster.split(tile) : 0, pixel_warp = HAS_PARTS ? p.pixel_warps.split(part) : warp;
    u32 group = tile;
    const u32 first_output = p.channel_tiles.split(group) * CHANNELS + lane % 4 * 8, first_channel = group * p.outputs + first_output;
    part = HAS_PARTS ? part + rank * p.block_parts : 0;
    const auto start_of = [&](u32 part) { return HAS_PARTS ? p.parts.divide(part * p.steps) : part * p.steps; };
    const u32 block_start = start_of(rank * p.block_parts), block_steps = start_of((rank + 1) * p.block_parts) - block_start;
    const u32 start = start_of(part) - block_start, end = start_of(part + 1) - block_start, tile_pieces = p.pixel_warps.value * PIECES;

    if (threadIdx.x == 0) {
        barrier_init(weights_barrier, 1);
        if (HAS_PARTS) barrier_init(inbox_barrier, 1);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        barrier_expect(weights_barrier, block_steps * STEP_BYTES);
        copy_bytes(weights, filter + u64(tile * p.steps + block_start) * STEP_BYTES, block_steps * STEP_BYTES, weights_barrier);
        if (HAS_PARTS) barrier_expect(inbox_barrier, p.cluster.divide(tile_pieces + p.cluster.value - 1 - rank) * p.parts.value * PIECE_BYTES);
        prefetch_to_l2(&zeros);
    }
    const E* biases[CHANNELS / 32];  // The first part's sums start from them.
#pragma unroll
    for (int i = 0; i < CHANNELS / 32; i++) {
        biases[i] = bias && part == 0 && first_output + 32 * i < p.outputs ? bias + (first_channel + 32 * i) : reinterpret_cast<const E*>(&zeros);
        if (threadIdx.x < 4) prefetch_to_l2(biases[i]);
        pin(biases[i]);
    }
    Tap* taps = reinterpret_cast<Tap*>(memory + p.taps_at);
#pragma unroll 1
    for (u32 i = threadIdx.x; i < block_steps * STEP_TAPS; i += blockDim.x) {
        taps[i] = Tap(p, group, block_start + i / STEP_TAPS, i % STEP_TAPS);
    }
    taps += lane % 4;
    __syncthreads();
    if (HAS_PARTS && p.cluster.value > 1) cluster_start();

    const u32 tile_pixels = p.pixel_warps.value * 16, first_top = blockIdx.y * tile_pixels;
    u32 top = first_top;
#pragma unroll 1
    do {
        const u32 own_pixel = top + pixel_warp * 16 + lane / 4;
        const Place pixels[] = {place_of_pixel(p, own_pixel), place_of_pixel(p, own_pixel + 8)};
        // These are the pieces that this warp finishes.
        const auto piece_of = [&](int i) { return HAS_PARTS ? (warp + i * warps) * p.cluster.value + rank : pixel_warp * PIECES + i; };
        constexpr u32 NO_RESULT = ~0u;
        u32 results[OWN_PIECES];
#pragma unroll
        for (int i = 0; i < OWN_PIECES; i++) {
            const u32 piece = piece_of(i), pixel = top + piece / PIECES * 16 + piece % 2 * 8 + lane / 4, channel = piece % PIECES / 2 * 32;
            const bool exists = (!HAS_PARTS || piece < tile_pieces) && pixel < p.pixels && first_output + channel < p.outputs;
            pin(results[i] = exists ? pixel * p.channels + first_channel + channel : NO_RESULT);
        }
#if HAS_PARTS
        const Exchange exchange(p, weights_barrier + p.inbox_at, inbox_barrier, part, pixel_warp * PIECES);
#endif
        Batch batch;
        batch.locate(source, pixels, taps + start * STEP_TAPS, end - start);
        // The first test is always true, and keeps the assembler from moving the work above to after the wait.
        if (p.pixels > 0 && top == first_top) await_earlier_results();

        Vec<E, 8> starts[CHANNELS / 32], residuals[OWN_PIECES];
#pragma unroll
        for (int i = 0; i < CHANNELS / 32; i++) starts[i] = load_if<8>(true, biases[i]);
        batch.load();
#pragma unroll
        for (int i = 0; i < OWN_PIECES; i++) residuals[i] = load_if<8>(residual && results[i] != NO_RESULT, residual + results[i]);
        barrier_wait(weights_barrier, 0);
        Sums sums;
#pragma unroll
        for (int i = 0; i < 8 * PIECES; i++) sum_of(sums, i / 8, i % 8) = widen(starts[i / 16][i % 8]);
#pragma unroll 1
        for (u32 step = start;;) {
            multiply(sums, batch, weights + step * STEP_BYTES, end - step);
            if ((step += DEPTH) >= end) break;
            batch.locate(source, pixels, taps + step * STEP_TAPS, end - step);
            batch.load();
        }

#if HAS_PARTS
        if (p.cluster.value > 1) exchange.send<true>(sums), barrier_wait(inbox_barrier, 0);
        else exchange.send<false>(sums), __syncthreads();
#endif
#pragma unroll
        for (int i = 0; i < OWN_PIECES; i++) {
            if (results[i] == NO_RESULT) continue;
            Vec<float, 8> values;
#pragma unroll
            for (int j = 0; j < 8; j++) values[j] = sum_of(sums, i, j);
            if (HAS_PARTS) values = add_parts(memory + p.inbox_at + (warp + i * warps) * p.parts.value * PIECE_BYTES + lane * 16, p.parts.value);
            store(result + results[i], finish(values, residuals[i], {0, first, second, third}, p));
        }
    } while (!HAS_PARTS && (top += gridDim.y * tile_pixels) < p.pixels);
}
