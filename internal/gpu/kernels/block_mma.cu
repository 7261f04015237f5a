// A block product of a few rows on the tensor cores, at the speed at which memory delivers the weights.
//
// A block takes every gridDim.x-th tile of the weights, in batches, and up to 8 × BANDS rows of A. Its warps share
// out the columns in chunks of STEPS steps. A warp holds its chunk of A in registers while it goes through the
// batch's tiles, and keeps its sums in shared memory, where the epilogue adds up those of all warps.
//
// Each warp has WARP_BYTES of shared memory, and copies its weights ahead into a ring there. It starts before the
// previous kernel has ended, as the weights are constant. BULK says that the copy engine does the copying.
#include "block_epilogue.cuh"
#include "block_format.cuh"
#include "hopper.cuh"
#include "overlap.cuh"

constexpr int CHUNK_COLUMNS = STEPS * STEP_COLUMNS, CHUNK_VECTORS = CHUNK_COLUMNS / 8;
constexpr int MOST_WARPS = 16, MOST_SLOTS = 7, MOST_WIDE_ROWS = 4;

// Plan mirrors blockMmaPlan.
struct Plan {
    Divisor blocks, rows;    // along x; and of A in a block
    int warps, warp_shift;   // a power of two from 4, and its exponent
    int items, batch;        // an item is a tile, or in a gated product one of each part; a batch has at most 32 tiles
    int slots, slot_bytes;   // of a ring
    int early_slots;         // that are filled before A is asked for, which would queue behind them
    int input_at, sums_at;   // in a warp's shared memory, which starts with its ring
    int stride, wide;        // of A, which is float32 if it is wide, and otherwise bfloat16
    int pairs;               // of rows of A, whose sums a warp keeps in each band
    float epsilon;
};

// copy_vector starts a copy of 16 bytes to shared memory, or writes zeros there.
INLINE void copy_vector(u32 to, const void* from, bool wanted) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(wanted ? 16 : 0) : "memory");
}

INLINE void arrive_after_copies(u32 barrier) { asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory"); }

INLINE void await_phase(u32 barrier, u32 parity) {
#if __CUDA_ARCH__ >= 900
    barrier_wait(barrier, parity);
#else
    asm volatile("{ .reg .pred done; again: mbarrier.test_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }"
                 ::"r"(barrier), "r"(parity) : "memory");
#endif
}

INLINE void mma(Vec<float, 4>& sums, const Vec<u32, 4>& a, u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// small_quotient divides numbers below 2^21, in fewer steps than an integer division takes.
INLINE u32 small_quotient(u32 n, u32 d) { return __fdividef(n + 0.5f, d); }

// A Share is a warp's part of the work, and its shared memory.
struct Share {
    const Weights& matrix;
    const Plan& plan;
    int gated, rows, tiles;  // the block's
    int chunks, own_chunks, warp;
    u32 lane;
    u8* memory;
    u32 barriers;  // one for each slot, and the last for A

    // A Place is one of the matrix's tiles, within its part.
    struct Place {
        const Part& part;
        int tile;
    };

    // place finds the block's i-th tile.
    INLINE Place place(int i) const {
        const int item = blockIdx.x + (i >> gated) * gridDim.x;
        const Part& part = gated ? matrix.parts[i % 2] : matrix.part_of_tile(item);
        return {part, gated ? item : item - part.first_tile};
    }

    INLINE int steps_in(int chunk) const { return min(STEPS, matrix.steps - chunk * STEPS); }
};

// A Ring brings a warp its weights, one chunk of one tile in each slot.
struct Ring {
    // A Copy describes the weights for a slot.
    struct Copy {
        const u8* from;
        int bytes;          // in a format with codes, and otherwise 0
        int rows, columns;  // that remain from there on
    };

    const Share& share;
    const u8* w;
    u32 copies, copied;  // how many the warp makes in all, and has started
    Copy next;           // each lane describes one of 32 copies, which keeps that work out of the main loop
    u32 described;       // the copies up to the last of those
    u32 slot, parity;    // to be read next

    // describe has the lanes work out the next copies.
    INLINE void describe() {
        const Plan& plan = share.plan;
        const u32 n = min(copied + share.lane, copies - 1);
        const u32 first = small_quotient(n, share.own_chunks * plan.batch) * plan.batch, count = min(plan.batch, share.tiles - first);
        const u32 in_batch = n - first * share.own_chunks, round = small_quotient(in_batch, count);
        const int chunk = share.warp + round * plan.warps;
        const Share::Place at = share.place(first + in_batch - round * count);
        next = {w + at.part.offset + at.tile * at.part.tile_bytes, 0, at.part.rows - at.tile * TILE_ROWS, share.matrix.columns - chunk * CHUNK_COLUMNS};
        with_format(at.part.format, [&](auto format) {
            typedef decltype(format) F;
            if constexpr (F::FLOATS) next.from += i64(chunk) * CHUNK_COLUMNS * 2;
            else next.from += i64(chunk) * F::PAIR_BYTES, next.bytes = F::HEADER_BYTES + share.steps_in(chunk) * F::STEP_BYTES;
        });
        described = min(copied + 32, copies);
    }

    // copy starts the next copy, if there is one, to a slot.
    INLINE void copy(u32 to_slot) {
        const u32 to = shared_address(share.memory) + to_slot * share.plan.slot_bytes, barrier = share.barriers + 8 * to_slot;
        const u32 lane = share.lane, owner = copied % 32;
        if constexpr (BULK) {
            if (lane == owner && copied < copies) {
                // The weights are read once, so they should leave L2 before anything else.
                constexpr u64 EVICT_FIRST = 0x12f0000000000000;
                barrier_expect(barrier, next.bytes);
                asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
                             ::"r"(to), "l"(next.from), "r"(next.bytes), "r"(barrier), "l"(EVICT_FIRST) : "memory");
            }
        } else if (copied < copies) {
            const u8* from = reinterpret_cast<const u8*>(__shfl_sync(~0u, reinterpret_cast<u64>(next.from), owner));
            if (const int bytes = STEPS == 1 ? 0 : __shfl_sync(~0u, next.bytes, owner); bytes > 0) {
#pragma unroll 1
                for (int i = 16 * lane; i < bytes; i += 32 * 16) copy_vector(to + i, from + i, true);
            } else {
                const int rows = __shfl_sync(~0u, next.rows, owner), columns = __shfl_sync(~0u, next.columns, owner);
                const i64 row_bytes = (share.matrix.columns + 7) / 8 * i64(16);
#pragma unroll
                for (int i = 0; i < 8 * STEPS; i++) {
                    const int row = i % 8 * 2 + lane / 16, column = i / 8 * STEP_COLUMNS + lane % 16 * 8;
                    const bool inside = row < rows && column < columns;
                    copy_vector(to + (i / 8 * TILE_ROWS + row) * 256 + swizzle(row, lane % 16) * 16,
                                inside ? from + row * row_bytes + 2 * column : from, inside);
                }
            }
            arrive_after_copies(barrier);
        }
        copied++;
    }

    // fill starts the copies to the first slots.
    INLINE void fill(u32 slots) {
#pragma unroll 1
        while (copied < min(slots, copies)) copy(copied);
    }

    INLINE const u8* await() const {
        await_phase(share.barriers + 8 * slot, parity);
        return share.memory + slot * share.plan.slot_bytes;
    }

    // advance refills the slot that has been read.
    INLINE void advance() {
        __syncwarp();
        copy(slot);
        if (copied == described && copied < copies) describe();
        if (++slot == share.plan.slots) slot = 0, parity ^= 1;
    }
};

// An Input brings a warp its chunks of A.
struct Input {
    const Share& share;
    const u8* a;  // from the block's first row
    const float* norm;
    u32 parity;
    float squares;  // each 8 lanes share the sum of the squares in a wide row
    u32 x[BANDS][STEPS][16];

    INLINE u8* buffer() const { return share.memory + share.plan.input_at; }
    INLINE u32 barrier() const { return share.barriers + 8 * MOST_SLOTS; }
    INLINE bool is_wide() const { return BANDS == 1 && share.plan.wide; }

    // copy starts the copy of a chunk. Wide rows are followed by the norm's weights.
    INLINE void copy(int chunk) const {
        const u32 to = shared_address(buffer()), lane = share.lane;
        const int stride = share.plan.stride;
        if (is_wide()) {
#pragma unroll 1
            for (int row = 0; row < share.rows + (norm != nullptr); row++) {
                const float* from = row < share.rows ? reinterpret_cast<const float*>(a) + i64(row) * stride : norm;
#pragma unroll
                for (int i = 0; i < STEPS; i++) {
                    const int column = chunk * CHUNK_COLUMNS + i * STEP_COLUMNS + 4 * lane;
                    copy_vector(to + (row * STEPS + i) * 512 + 16 * lane, from + (column < stride ? column : 0), column < stride);
                }
            }
        } else {
            const int vector = lane % CHUNK_VECTORS, column = chunk * CHUNK_COLUMNS + 8 * vector;
            const bf16* from = reinterpret_cast<const bf16*>(a) + (column < stride ? column : 0);
#pragma unroll 1
            for (int row = lane / CHUNK_VECTORS; row < share.rows; row += 32 / CHUNK_VECTORS) {
                copy_vector(to + (row * CHUNK_VECTORS + swizzle(row, vector)) * 16, from + i64(row) * stride, column < stride);
            }
        }
        arrive_after_copies(barrier());
    }

    // narrow turns wide rows into bfloat16 in place. It applies the norm's weights, and leaves its divisor to the epilogue.
    INLINE void narrow() {
        const u32 lane = share.lane;
        const float* wide = reinterpret_cast<const float*>(buffer()) + lane % CHUNK_VECTORS * 8;
#pragma unroll 1
        for (int row = 0; row < share.rows; row++) {
            Vec<float, 8> values = load<8>(wide + row * CHUNK_COLUMNS);
            if (norm) {
                const Vec<float, 8> weights = load<8>(wide + share.rows * CHUNK_COLUMNS);
                float sum = 0;
#pragma unroll
                for (int i = 0; i < 8; i++) sum += values[i] * values[i], values[i] *= weights[i];
                sum += __shfl_xor_sync(~0u, sum, 8);
                if (CHUNK_VECTORS > 16) sum += __shfl_xor_sync(~0u, sum, 16);
                if (lane / 8 == row) squares += sum;
            }
            __syncwarp();
            if (lane < CHUNK_VECTORS) store(reinterpret_cast<bf16*>(buffer()) + (row * CHUNK_VECTORS + swizzle(row, lane)) * 8, convert_all<bf16>(values));
        }
        __syncwarp();
    }

    // take moves the chunk that was copied last into registers.
    INLINE void take() {
        await_phase(barrier(), parity);
        parity ^= 1;
        if (is_wide()) narrow();
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            const int row = min(8 * band + int(share.lane / 4), share.rows - 1);
#pragma unroll
            for (int i = 0; i < 4 * STEPS; i++) {
                const int vector = row * CHUNK_VECTORS + i / 4 * 16 + swizzle(row, share.lane % 4 * 4 + i % 4);
                const Vec<u32, 4> v = load<4>(reinterpret_cast<const u32*>(buffer()) + 4 * vector);
#pragma unroll
                for (int j = 0; j < 4; j++) x[band][i / 4][i % 4 * 4 + j] = v[j];
            }
        }
        __syncwarp();
    }
};

// sums_index finds, among a warp's floats, the four sums of rows g and g + 8 of a tile with a pair of rows of A.
// Its order keeps both the warp's stores and the epilogue's loads on different banks.
INLINE int sums_index(const Plan& plan, int tile, int band, int g, int pair) {
    return (((tile * BANDS + band) * plan.pairs + pair) * 8 + (g ^ 2 * pair)) * 4;
}

// multiply adds the product of a chunk to four of a tile's sums in each band. A lane that has no rows of A keeps none.
INLINE void multiply(const Share& share, Ring& ring, const Input& input, float* kept, int format, int chunk) {
    Vec<float, 4> sums[BANDS] = {}, other = {};  // two chains hide each other's latency
    const bool keeps = share.lane % 4 < share.plan.pairs;
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
        if (keeps && chunk > share.warp) sums[band] = load<4>(kept + sums_index(share.plan, 0, band, 0, 0));
    }
    const u8* weights = ring.await();
    with_format(format, [&](auto step) {
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            step.read(weights, s > 0 && share.steps_in(chunk) > 1, share.lane);  // Past the last step, A is zero.
#pragma unroll
            for (int q = 0; q < 8; q++) {
                const Vec<u32, 4> operand = step.operand(q);
#pragma unroll
                for (int band = 0; band < BANDS; band++) {
                    mma(BANDS == 1 && q % 2 ? other : sums[band], operand, input.x[band][s][2 * q], input.x[band][s][2 * q + 1]);
                }
            }
        }
    });
    ring.advance();
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
#pragma unroll
        for (int i = 0; i < 4 * (BANDS == 1); i++) sums[band][i] += other[i];
        if (keeps) store(kept + sums_index(share.plan, 0, band, 0, 0), sums[band]);
    }
}

// multiply_batch goes through the warp's chunks of a batch's tiles.
INLINE void multiply_batch(const Share& share, Ring& ring, Input& input, int first, int count) {
    const Plan& plan = share.plan;
    const int formats = share.place(first + min(int(share.lane), count - 1)).part.format;
#pragma unroll 1
    for (int chunk = share.warp; chunk < share.chunks; chunk += plan.warps) {
        // A warp with one chunk keeps it for all batches.
        if (share.own_chunks > 1 || first == 0) input.take();
        const int next_chunk = chunk + plan.warps < share.chunks ? chunk + plan.warps : share.warp;
        if (next_chunk > chunk || share.own_chunks > 1 && first + count < share.tiles) input.copy(next_chunk);
        float* kept = reinterpret_cast<float*>(share.memory + plan.sums_at) + sums_index(plan, 0, 0, share.lane / 4, share.lane % 4);
#pragma unroll 1
        for (int tile = 0; tile < count; tile++, kept += sums_index(plan, 1, 0, 0, 0)) {
            multiply(share, ring, input, kept, FormatList<FORMATS>::COUNT > 1 ? __shfl_sync(~0u, formats, tile) : 0, chunk);
        }
    }
}

// An Element is one result of a batch.
struct Element {
    int row, column;   // in the block's rows of C; the column is negative if there is no such result
    u32 kept;          // where the first warp has its sum, in bytes
    float factors[2];  // that make up for SHRINK, in each part of a gated product

    INLINE Element(const Share& share, int first, u32 i) {
        u32 item = i / TILE_ROWS;
        row = share.plan.rows.split(item);
        const int tile = item << share.gated, at = i % TILE_ROWS;
        const Share::Place p = share.place(min(first + tile, share.tiles - 1));
        const bool exists = row < share.rows && tile < min(share.plan.batch, share.tiles - first) && p.tile * TILE_ROWS + at < p.part.rows;
        column = exists ? p.part.first_row + p.tile * TILE_ROWS + at : -1;
        kept = share.plan.sums_at + 4 * (sums_index(share.plan, tile, row / 8, at % 8, row % 8 / 2) + at / 8 * 2 + row % 2);
        with_format(p.part.format, [&](auto format) { factors[0] = 1 / format.SHRINK; });
        with_format(share.matrix.parts[1].format, [&](auto format) { factors[1] = 1 / format.SHRINK; });
    }
};

// add_up sums a float of each warp, which lie a stride of bytes apart.
template <int STRIDE> INLINE float add_up(const void* first, int warps) {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < MOST_WARPS; i++) {
        if (i < 4 || warps > (i < 8 ? 4 : 8)) sums[i % 4] += *reinterpret_cast<const float*>(static_cast<const u8*>(first) + i * STRIDE);
    }
    return sums[0] + sums[1] + (sums[2] + sums[3]);
}

// The bounds hold one band to 96 registers, which leaves room for a small kernel before or after this one.
extern "C" __global__ void __launch_bounds__(BANDS == 1 ? 640 : 512, 1)
block_mma(const u8* w, const u8* a, const float* norm, const __grid_constant__ Weights matrix, const __grid_constant__ Plan plan, EPILOGUE_PARAMETERS) {
    extern __shared__ __align__(128) u8 shared[];
    __shared__ u64 barriers[MOST_WARPS][MOST_SLOTS + 1];
    __shared__ __align__(16) float squares[MOST_WIDE_ROWS][MOST_WARPS];
    const int warp = computed_once(threadIdx.x / 32), top = blockIdx.y * plan.rows.value, chunks = u32(matrix.steps + STEPS - 1) / STEPS;
    const Share share{
        matrix, plan, output.gated, min(int(plan.rows.value), output.m - top),
        int(plan.blocks.divide(plan.items - blockIdx.x + gridDim.x - 1)) << output.gated,
        chunks, chunks - warp + plan.warps - 1 >> plan.warp_shift, warp, lane_index(),
        static_cast<u8*>(__cvta_shared_to_generic(computed_once(shared_address(shared) + threadIdx.x / 32 * WARP_BYTES))),
        computed_once(shared_address(barriers[threadIdx.x / 32]))};
    Ring ring{share, w, u32(share.own_chunks * share.tiles)};
    Input input{share, a + i64(top) * plan.stride * (plan.wide ? 4 : 2), norm};
    const Epilogue epilogue = EPILOGUE;

    release_later_kernels();
    if (share.lane == 0) {
#pragma unroll
        for (int i = 0; i <= MOST_SLOTS; i++) barrier_init(share.barriers + 8 * i, BULK && i < MOST_SLOTS ? 1 : 32);
#if BULK
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
    }
    __syncwarp();
    if (share.own_chunks > 0) {
        ring.describe();
        ring.fill(plan.early_slots);
    } else {
        float* sums = reinterpret_cast<float*>(share.memory + plan.sums_at);
        for (int i = share.lane; i < sums_index(plan, plan.batch, 0, 0, 0); i += 32) sums[i] = 0;
    }
    if (norm && 32 * thread_index() < matrix.columns) asm volatile("prefetch.global.L2 [%0];" ::"l"(norm + 32 * thread_index()));
    Element element(share, 0, threadIdx.x);
    await_earlier_results();
    if (share.own_chunks > 0) input.copy(warp);
    if (BULK) ring.fill(plan.slots);

#pragma unroll 1
    for (int first = 0;;) {
        const int count = computed_once(min(plan.batch, share.tiles - first));
        Sides sides;
        if (element.column >= 0) sides = epilogue.fetch(top + element.row, element.column);
        multiply_batch(share, ring, input, first, count);
        if (BANDS == 1 && norm && first == 0) {
#pragma unroll
            for (int distance = 1; distance < 8; distance *= 2) input.squares += __shfl_xor_sync(~0u, input.squares, distance);
            if (share.lane % 8 == 0) squares[share.lane / 8][warp] = input.squares;
        }
        __syncthreads();
#pragma unroll 1
        for (int i = threadIdx.x;;) {
            if (element.column >= 0) {
                float factor = 1, second = 0;
                const float sum = add_up<WARP_BYTES>(shared + element.kept, plan.warps) * element.factors[0];
                if (output.gated) second = add_up<WARP_BYTES>(shared + element.kept + 4 * sums_index(plan, 1, 0, 0, 0), plan.warps) * element.factors[1];
                if (BANDS == 1 && norm) factor = rsqrtf(__fdividef(add_up<4>(squares[element.row], plan.warps), matrix.columns) + plan.epsilon);
                epilogue.write(top + element.row, element.column, epilogue.apply(sum * factor, second * factor, sides));
            }
            if ((i += blockDim.x) >= (count >> output.gated) * plan.rows.value * TILE_ROWS) break;
            element = Element(share, first, i);
            if (element.column >= 0) sides = epilogue.fetch(top + element.row, element.column);
        }
        if ((first += count) == share.tiles) return;
        element = Element(share, first, threadIdx.x);
        __syncthreads();  // The epilogue has read the batch's sums.
    }
}
