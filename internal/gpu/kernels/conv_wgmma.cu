// Convolution of half types on Hopper's tensor cores: forward, or one phase of an input gradient.
//
// A tile is BANDS x 64 channels, which are the product's rows, by a box of up to
// PIXELS pixels. The copy engine brings a patch of the source for that box, with
// zeros for the padding. Where it can, one patch serves many taps, each of which
// starts reading it at another line: the swizzle depends on the address alone.
//
// Blocks persist. Three threads feed patches, weights and room for results, and
// two warpgroups take alternate tiles, so that one's epilogue hides behind the other's product.
#include "hopper.cuh"
#include "overlap.cuh"
#include "program.cuh"

typedef ELEMENT E;

constexpr int GROUP = 128, LINE_BYTES = 2 * TERMS, WEIGHT_BYTES = 64 * LINE_BYTES, RESULT_BYTES = PIXELS * 128;

enum Side { NO_SIDE, OPERAND, RESIDUAL, OLD_RESULT };  // An operand is for an expression.

typedef float Scalars[4];

// An Axis says that the source of position p and tap t is at p * stride + origin + t * step.
struct Axis {
    Divisor tiles;
    int box, stride, origin, step;
    int taps, filter_step;
    int patches;  // 1 if the taps share a patch, or else one for each
    int shared_taps, shared_bytes;  // from tap to tap in a patch
};

struct Problem {
    Axis y, x;
    Divisor channel_tiles, image_tiles;
    u32 tiles, box_images, slices, channels, first_tap;
    u32 patch_bytes, patch_room, pitch, box_bytes;  // pitch is from 8 pixels to the next 8
    u32 patch_slots, weight_slots, result_slots;
    int side, constant_filter;
    float least;  // of a result: 0 for ReLU
};

struct Tile {
    int channel, x, y, image, group;
    INLINE Tile(const Problem& p, u32 index) {
        channel = p.channel_tiles.split(index) * BANDS * 64;
        x = p.x.tiles.split(index) * p.x.box;
        y = p.y.tiles.split(index) * p.y.box;
        image = p.image_tiles.split(index) * p.box_images;
        group = index;
    }
};

// A Queue is a position in a ring of slots, each with a barrier for being full and one for being empty.
struct Queue {
    u32 memory, room, barriers, slots, slot = 0, parity = 0;

    INLINE u32 address() const { return memory + slot * room; }
    INLINE u32 full() const { return barriers + slot * 16; }
    INLINE u32 empty() const { return full() + 8; }
    INLINE void advance() {
        if (++slot == slots) slot = 0, parity ^= 1;
    }
    INLINE void skip(u32 steps) {
        parity ^= (slot + steps) / slots % 2;
        slot = (slot + steps) % slots;
    }
    INLINE void reserve(u32 bytes) const {
        barrier_wait(empty(), parity ^ 1);
        barrier_expect(full(), bytes);
    }
};

// Results has barriers for each warpgroup, and one or two slots for them both.
struct Results {
    u32 memory, barriers, slots;
    INLINE u32 address(u32 turn) const { return memory + (turn & (slots - 1)) * BANDS * RESULT_BYTES; }
    INLINE u32 ready(u32 turn) const { return barriers + turn % 2 * 16; }
    INLINE u32 stored(u32 turn) const { return ready(turn) + 8; }
};

INLINE void arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }

INLINE void fetch(u32 to, const TensorMap& map, int channel, int a, int b, int c, int group, u32 barrier) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5, %6}], [%7];"
                 ::"r"(to), "l"(&map), "r"(channel), "r"(a), "r"(b), "r"(c), "r"(group), "r"(barrier) : "memory");
}

INLINE void feed_patches(Queue queue, const TensorMap& source, const Problem& p) {
    for (u32 index = blockIdx.x; index < p.tiles; index += gridDim.x) {
        const Tile tile(p, index);
        const int left = tile.x * p.x.stride + p.x.origin, top = tile.y * p.y.stride + p.y.origin;
        for (int slice = 0; slice < p.slices; slice++) {
            for (int j = 0; j < p.x.patches; j++) {
#pragma unroll 1
                for (int i = 0; i < p.y.patches; i++, queue.advance()) {
                    queue.reserve(p.patch_bytes);
                    fetch(queue.address(), source, slice * TERMS, left + j * p.x.step, tile.image, top + i * p.y.step, tile.group, queue.full());
                }
            }
        }
    }
}

INLINE void feed_weights(Queue queue, const TensorMap& filter, const Problem& p) {
    for (u32 index = blockIdx.x; index < p.tiles; index += gridDim.x) {
        const Tile tile(p, index);
        for (int slice = 0; slice < p.slices; slice++) {
            for (int j = 0; j < p.x.taps; j++) {
#pragma unroll 1
                for (int i = 0; i < p.y.taps; i++, queue.advance()) {
                    const int tap = p.first_tap + i * p.y.filter_step + j * p.x.filter_step, term = slice * TERMS;
                    queue.reserve(BANDS * WEIGHT_BYTES);
                    // An input gradient's rows lie along the filter's lines, so each 64 are a box.
#pragma unroll
                    for (int band = 0; band < (BACKWARD ? BANDS : 1); band++) {
                        const int row = tile.channel + band * 64;
                        fetch(queue.address() + band * WEIGHT_BYTES, filter, BACKWARD ? row : term, BACKWARD ? term : row, tap, 0, tile.group, queue.full());
                    }
                }
            }
        }
    }
}

// feed_results hands over room for each tile's results, holding what is to be added to them.
INLINE void feed_results(const Results& results, const TensorMap& side, const Problem& p) {
    for (u32 index = blockIdx.x, turn = 0; index < p.tiles; index += gridDim.x, turn++) {
        if (turn >= results.slots) barrier_wait(results.stored(turn - results.slots), (turn - results.slots) / 2 % 2);
        if (p.side == NO_SIDE) {
            arrive(results.ready(turn));
            continue;
        }
        const Tile tile(p, index);
        barrier_expect(results.ready(turn), BANDS * p.box_bytes);
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            fetch(results.address(turn) + band * RESULT_BYTES, side, tile.channel + band * 64, tile.x, tile.image, tile.y, tile.group, results.ready(turn));
        }
    }
}

typedef float Sums[BANDS][PIXELS / 2];

INLINE void wgmma(float (&sums)[PIXELS / 2], u64 a, u64 b, u32 accumulate) { WGMMA; }

// pin keeps the compiler from moving any use of the sums across this point.
INLINE void pin(Sums& sums) {
#pragma unroll
    for (int i = 0; i < BANDS * PIXELS / 2; i++) asm volatile("" : "+f"(sums[i % BANDS][i / BANDS])::"memory");
}

// lines_of_terms describes to wgmma an operand whose lines hold TERMS terms, with pitch bytes from 8 lines to the next 8.
INLINE u64 lines_of_terms(u32 address, u32 pitch) {
    constexpr u64 SWIZZLE = LINE_BYTES == 128 ? 1 : 2;
    return SWIZZLE << 62 | u64(pitch / 16) << 32 | 1 << 16 | (address & 0x3ffff) / 16;
}

INLINE void multiply_tap(Sums& sums, u32 weights, u32 pixels, u32 pitch, bool first) {
    constexpr int WEIGHT_STEP = (BACKWARD ? 16 * 128 : 32) / 16;
    const u64 a = BACKWARD ? swizzled_operand(weights, WEIGHT_BYTES) : lines_of_terms(weights, 8 * LINE_BYTES);
    const u64 b = lines_of_terms(pixels, pitch);
    pin(sums);
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < TERMS / 16; k++) {
#pragma unroll
        for (int band = 0; band < BANDS; band++) wgmma(sums[band], a + k * WEIGHT_STEP + band * WEIGHT_BYTES / 16, b + 2 * k, k > 0 || !first);
    }
    wgmma_commit();
}

// A Held is the barriers of the slots that a tap in flight is reading. The patch is 0 if more taps need it.
struct Held {
    u32 weights = 0, patch = 0;
    INLINE void release() const {
        const u32 lane = threadIdx.x % 32, barrier = lane == 0 ? weights : patch;
        if (lane < 2 && barrier != 0) arrive(barrier);
    }
};

// multiply starts all of a tile's products, and waits for all but the last tap's.
INLINE Held multiply(Sums& sums, Queue& patches, Queue& weights, const Problem& p, u32 steps) {
    Held held;
    int i = 0, j = 0;
    u32 step = 0;
#pragma unroll 1
    do {
        if ((i | j) == 0) barrier_wait(patches.full(), patches.parity);
        barrier_wait(weights.full(), weights.parity);
        multiply_tap(sums, weights.address(), patches.address() + i * p.y.shared_bytes + j * p.x.shared_bytes, p.pitch, step == 0);
        Held next = {weights.empty()};
        weights.advance();
        if (++i == p.y.shared_taps) i = 0, j++;
        if (j == p.x.shared_taps) j = 0, next.patch = patches.empty(), patches.advance();
        wgmma_wait<1>();
        held.release();
        held = next;
    } while (++step < steps);
    return held;
}

INLINE float activate(float x, float side, const Scalars& scalars, float least) {
    T in[] = {x, side}, out[] = {x};
    ACTIVATION
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(out[0]), "f"(least));
    return x;
}

// finish turns a band of sums into lines of 64 channels, in the place of the side's.
template <bool HAS_SIDE> INLINE void finish(const float (&sums)[PIXELS / 2], const float (&bias)[2], u32 lines, const Scalars& scalars, const Problem& p) {
    const u32 lane = threadIdx.x % 32, piece = threadIdx.x % GROUP / 32 * 2 + lane / 8 % 2;
    lines += (lane / 16 * 8 + lane % 8) * 128 + (piece ^ lane % 8) * 16;
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel += 16) {
        u32 pairs[4];
        if (HAS_SIDE) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3]) : "r"(lines + pixel * 128) : "memory");
        }
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float values[2];
#pragma unroll
            for (int j = 0; j < 2; j++) {
                float x = sums[pixel / 2 + 2 * i + j] + bias[i % 2];
                const float side = HAS_SIDE ? widen(E{u16(pairs[i] >> 16 * j)}) : 0;
                if (HAS_SIDE && p.side == RESIDUAL) x += side;
                x = activate(x, side, scalars, p.least);
                if (HAS_SIDE && p.side == OLD_RESULT) x += side;
                values[j] = x;
            }
            pairs[i] = pack_halves<E>(values[0], values[1]);
        }
        asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                     ::"r"(lines + pixel * 128), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]) : "memory");
    }
}

INLINE void store_tile(u32 from, const TensorMap& result, const Tile& tile) {
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
        asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4, %5}], [%6];" ::"l"(&result),
                     "r"(tile.channel + band * 64), "r"(tile.x), "r"(tile.image), "r"(tile.y), "r"(tile.group), "r"(from + band * RESULT_BYTES) : "memory");
    }
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

INLINE void consume(Queue patches, Queue weights, const Results& results, const TensorMap& result, const E* bias, const Scalars& scalars,
                    const Problem& p, u32 group) {
    const u32 tile_patches = p.slices * p.y.patches * p.x.patches, steps = p.slices * p.y.taps * p.x.taps;
    Sums sums = {};
    for (u32 turn = group, index = blockIdx.x + group * gridDim.x; index < p.tiles; turn += 2, index += 2 * gridDim.x) {
        const Tile tile(p, index);
        E biases[BANDS][2] = {};
#pragma unroll
        for (int i = 0; i < 2 * BANDS; i++) {
            const u32 channel = tile.channel + i / 2 * 64 + threadIdx.x % GROUP / 32 * 16 + i % 2 * 8 + threadIdx.x % 32 / 4;
            if (bias && channel < p.channels) biases[i / 2][i % 2] = bias[tile.group * p.channels + channel];
        }
        if (turn > 0) {
            patches.skip(tile_patches);
            weights.skip(steps);
            // The groups take turns, through barriers 1 and 2, so that neither is ever a lap ahead in a queue.
            asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(2 * GROUP) : "memory");
        }
        const Held last = multiply(sums, patches, weights, p, steps);
        if (index + gridDim.x < p.tiles) asm volatile("bar.arrive %0, %1;" ::"r"(2 - group), "n"(2 * GROUP) : "memory");
        wgmma_wait<0>();
        pin(sums);
        last.release();

        barrier_wait(results.ready(turn), turn / 2 % 2);
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            const float wide[] = {widen(biases[band][0]), widen(biases[band][1])};
            const u32 lines = results.address(turn) + band * RESULT_BYTES;
            if (p.side == NO_SIDE) finish<false>(sums[band], wide, lines, scalars, p);
            else finish<true>(sums[band], wide, lines, scalars, p);
        }
        asm volatile("fence.proxy.async.shared::cta; bar.sync %0, %1;" ::"r"(3 + group), "n"(GROUP) : "memory");
        if (threadIdx.x % GROUP == 0) {
            store_tile(results.address(turn), result, tile);
            arrive(results.stored(turn));
        }
        __syncwarp();
    }
}

// Images have the axes channel, x, image, y and group; the filter has input, output, tap, nothing and group.
extern "C" __global__ void __launch_bounds__(2 * GROUP + 96, 1)
conv_wgmma(const __grid_constant__ TensorMap source, const __grid_constant__ TensorMap filter, const __grid_constant__ TensorMap result,
           const __grid_constant__ TensorMap side, const E* bias, float first, float second, float third, const __grid_constant__ Problem p) {
    extern __shared__ __align__(1024) u8 memory[];
    const u32 barriers = shared_address(memory), queued = p.patch_slots + p.weight_slots;
    const Queue patches = {(barriers + 16 * (queued + 2) + 1023) & ~1023u, p.patch_room, barriers, p.patch_slots};
    const Queue weights = {patches.memory + p.patch_slots * p.patch_room, BANDS * WEIGHT_BYTES, barriers + 16 * p.patch_slots, p.weight_slots};
    const Results results = {weights.memory + p.weight_slots * BANDS * WEIGHT_BYTES, barriers + 16 * queued, p.result_slots};
    if (threadIdx.x < 2 * (queued + 2)) {
        const bool awaits_warps = threadIdx.x % 2 == 1 && threadIdx.x < 2 * queued;
        barrier_init(barriers + 8 * threadIdx.x, awaits_warps ? GROUP / 32 : 1);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    } else if (threadIdx.x >= 2 * GROUP && threadIdx.x % 32 == 0) {
        asm volatile("prefetch.tensormap [%0];" ::"l"(threadIdx.x == 2 * GROUP ? &source : threadIdx.x == 2 * GROUP + 32 ? &filter : &result));
    }
    __syncthreads();
    if (!p.constant_filter || threadIdx.x / 32 != 2 * GROUP / 32 + 1) await_earlier_results();  // Constant weights are fetched meanwhile.
    release_later_kernels();

    const u32 group = __shfl_sync(~0u, threadIdx.x / GROUP, 0);
    if (group < 2) consume(patches, weights, results, result, bias, {0, first, second, third}, p, group);
    else if (threadIdx.x == 2 * GROUP) feed_patches(patches, source, p);
    else if (threadIdx.x == 2 * GROUP + 32) feed_weights(weights, filter, p);
    else if (threadIdx.x == 2 * GROUP + 64) feed_results(results, side, p);
}
