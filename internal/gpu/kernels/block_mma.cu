// A block product of a few rows on the tensor cores, at the speed at which memory delivers the weights.
//
// A block takes every gridDim.x-th tile of the weights, in batches, and up to 8 × BANDS rows of A. Its warps share
// out the columns in chunks of STEPS steps. A warp holds its chunk of A in registers while it goes through the
// batch's tiles, and keeps its sums in shared memory, where the epilogue adds up those of all warps.
//
// Each warp copies its weights ahead, into a ring of its own. It fills the ring while the kernel before still
// runs, so memory stays busy between the products of a chain. BULK says that the copy engine does that.
#include "block_epilogue.cuh"
#include "block_format.cuh"
#include "hopper.cuh"
#include "overlap.cuh"

constexpr int THREADS = 32 * WARPS, CHUNK_COLUMNS = STEPS * STEP_COLUMNS, CHUNK_VECTORS = CHUNK_COLUMNS / 8;
constexpr int MOST_SLOTS = 15, MOST_WIDE_ROWS = 4;

// Plan mirrors blockMmaPlan.
struct Plan {
    int items, batch;       // an item is a tile, or in a gated product one of each part; a batch has at most 32 tiles
    int slots, slot_bytes;  // of a ring
    int stride, wide;       // of A, which is float32 if it is wide, and otherwise bfloat16
    int pairs;              // of rows of A, whose sums a warp keeps in each band
    int input_at, sums_at, warp_bytes;  // in a warp's shared memory, which starts with its ring
    float epsilon;
    Divisor rows;  // of A, in a block
    int trigger, ahead;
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

INLINE void mma(float (&sums)[4], const Vec<u32, 4>& a, u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// A Copy describes the weights of one chunk of one tile.
struct Copy {
    const u8* from;
    int bytes;          // in a format with codes, and otherwise 0
    int rows, columns;  // that remain from there on
};

// A Place is one of the matrix's tiles, within its part.
struct Place {
    const Part& part;
    int tile;
};

struct Warp {
    const Weights& matrix;
    const Plan& plan;
    const u8 *w, *a;  // a starts at the block's first row
    const float* norm;
    u8* memory;
    u32 barriers;  // one for each slot, and the last for A
    int gated, rows, tiles, chunks, own_chunks, warp;
    u32 lane;

    int copies, copied;  // how many the warp makes in all, and has started
    Copy next;           // each lane describes one of 32 copies, which keeps that work out of the main loop
    u32 slot, parity, input_parity;
    u32 x[BANDS][STEPS][16];
    float squares[MOST_WIDE_ROWS];

    // place finds the block's i-th tile.
    INLINE Place place(int i) const {
        const int item = blockIdx.x + (i >> gated) * gridDim.x;
        const Part& part = gated ? matrix.parts[i % 2] : matrix.part_of_tile(item);
        return {part, gated ? item : item - part.first_tile};
    }

    INLINE int steps_in(int chunk) const { return min(STEPS, matrix.steps - chunk * STEPS); }

    // describe finds the warp's n-th copy.
    INLINE Copy describe(u32 n) const {
        n = min(n, copies - 1);
        const u32 first = n / (own_chunks * plan.batch) * plan.batch, count = min(plan.batch, tiles - first), in_batch = n - first * own_chunks;
        const int chunk = warp + in_batch / count * WARPS;
        const Place at = place(first + in_batch % count);
        Copy copy = {w + at.part.offset + at.tile * at.part.tile_bytes, 0, at.part.rows - at.tile * TILE_ROWS, matrix.columns - chunk * CHUNK_COLUMNS};
        with_format(at.part.format, [&](auto format) {
            typedef decltype(format) F;
            if constexpr (F::FLOATS) copy.from += i64(chunk) * CHUNK_COLUMNS * 2;
            else copy.from += i64(chunk) * F::PAIR_BYTES, copy.bytes = F::HEADER_BYTES + steps_in(chunk) * F::STEP_BYTES;
        });
        return copy;
    }

    // copy_weights starts the next copy, to a slot.
    INLINE void copy_weights(u32 to_slot) {
        const u32 to = shared_address(memory) + to_slot * plan.slot_bytes, barrier = barriers + 8 * to_slot, owner = copied % 32;
        if constexpr (BULK) {
            if (lane == owner) {
                // The weights are read once, so they should leave L2 before anything else.
                constexpr u64 EVICT_FIRST = 0x12f0000000000000;
                barrier_expect(barrier, next.bytes);
                asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
                             ::"r"(to), "l"(next.from), "r"(next.bytes), "r"(barrier), "l"(EVICT_FIRST) : "memory");
            }
        } else {
            const u8* from = reinterpret_cast<const u8*>(__shfl_sync(~0u, reinterpret_cast<u64>(next.from), owner));
            if (const int bytes = STEPS == 1 ? 0 : __shfl_sync(~0u, next.bytes, owner); bytes > 0) {
#pragma unroll 1
                for (int i = 16 * lane; i < bytes; i += 32 * 16) copy_vector(to + i, from + i, true);
            } else {
                const int rows_left = __shfl_sync(~0u, next.rows, owner), columns_left = __shfl_sync(~0u, next.columns, owner);
                const i64 row_bytes = (matrix.columns + 7) / 8 * i64(16);
#pragma unroll
                for (int i = 0; i < 8 * STEPS; i++) {
                    const int row = i % 8 * 2 + lane / 16, column = i / 8 * STEP_COLUMNS + lane % 16 * 8;
                    const bool inside = row < rows_left && column < columns_left;
                    copy_vector(to + (i / 8 * TILE_ROWS + row) * 256 + swizzle(row, lane % 16) * 16, inside ? from + row * row_bytes + 2 * column : from, inside);
                }
            }
            arrive_after_copies(barrier);
        }
        copied++;
    }

    // refill starts the next copy, if there is one, to the slot that was read last.
    INLINE void refill() {
        if (copied == copies) return;
        if (copied % 32 == 0) next = describe(copied + lane);
        copy_weights(slot);
        if (copied == copies && plan.trigger >= 2) release_later_kernels();
    }

    INLINE void warm() const {
        if constexpr (BULK) {
            if (lane >= copied && lane < min(copies, copied + plan.ahead)) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(next.from), "r"(next.bytes));
        }
    }

    // copy_input starts the copy of a chunk of A. Wide rows are followed by the norm's weights.
    INLINE void copy_input(int chunk) const {
        const u32 to = shared_address(memory) + plan.input_at;
        if (BANDS == 1 && plan.wide) {
#pragma unroll 1
            for (int row = 0; row < rows + (norm != nullptr); row++) {
                const float* from = row < rows ? reinterpret_cast<const float*>(a) + i64(row) * plan.stride : norm;
#pragma unroll
                for (int i = 0; i < STEPS; i++) {
                    const int column = chunk * CHUNK_COLUMNS + i * STEP_COLUMNS + 4 * lane;
                    copy_vector(to + (row * STEPS + i) * 512 + 16 * lane, from + (column < plan.stride ? column : 0), column < plan.stride);
                }
            }
        } else {
            const int vector = lane % CHUNK_VECTORS, column = chunk * CHUNK_COLUMNS + 8 * vector;
            const bf16* from = reinterpret_cast<const bf16*>(a) + (column < plan.stride ? column : 0);
#pragma unroll 4
            for (int row = lane / CHUNK_VECTORS; row < rows; row += 32 / CHUNK_VECTORS) {
                copy_vector(to + (row * CHUNK_VECTORS + swizzle(row, vector)) * 16, from + i64(row) * plan.stride, column < plan.stride);
            }
        }
        arrive_after_copies(barriers + 8 * MOST_SLOTS);
    }

    // narrow_input turns wide rows into bfloat16 in place. It applies the norm's weights, and leaves its divisor to the epilogue.
    INLINE void narrow_input(u8* input) {
        const float* wide = reinterpret_cast<const float*>(input) + lane % CHUNK_VECTORS * 8;
#pragma unroll
        for (int row = 0; row < MOST_WIDE_ROWS; row++) {
            if (row >= rows) break;
            Vec<float, 8> values = load<8>(wide + row * CHUNK_COLUMNS);
            if (norm) {
                const Vec<float, 8> weights = load<8>(wide + rows * CHUNK_COLUMNS);
#pragma unroll
                for (int i = 0; i < 8; i++) squares[row] += values[i] * values[i], values[i] *= weights[i];
            }
            __syncwarp();
            if (lane < CHUNK_VECTORS) store(reinterpret_cast<bf16*>(input) + (row * CHUNK_VECTORS + swizzle(row, lane)) * 8, convert_all<bf16>(values));
        }
        __syncwarp();
    }

    // take_input moves the chunk of A that was copied last into registers.
    INLINE void take_input() {
        u8* input = memory + plan.input_at;
        await_phase(barriers + 8 * MOST_SLOTS, input_parity);
        input_parity ^= 1;
        if (BANDS == 1 && plan.wide) narrow_input(input);
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            const int row = min(8 * band + int(lane / 4), rows - 1);
#pragma unroll
            for (int i = 0; i < 4 * STEPS; i++) {
                const Vec<u32, 4> v = load<4>(reinterpret_cast<const u32*>(input) + (row * CHUNK_VECTORS + i / 4 * 16 + swizzle(row, lane % 4 * 4 + i % 4)) * 4);
#pragma unroll
                for (int j = 0; j < 4; j++) x[band][i / 4][i % 4 * 4 + j] = v[j];
            }
        }
        __syncwarp();
    }

    // sums_index finds, among a warp's floats, the four sums of rows g and g + 8 of a tile with a pair of rows of A.
    INLINE int sums_index(int tile, int band, int g, int pair) const { return (((tile * BANDS + band) * 8 + g) * plan.pairs + pair) * 4; }

    // multiply adds the product of a chunk to the sums of a tile of the batch.
    INLINE void multiply(int tile, int format, int chunk) {
        float sums[STEPS][BANDS][4] = {}, factor;
        const u8* weights = memory + slot * plan.slot_bytes;
        await_phase(barriers + 8 * slot, parity);
        with_format(format, [&](auto step) {
            factor = step.FLOATS ? 1 : 1 / SHRINK;
#pragma unroll
            for (int s = 0; s < STEPS; s++) {
                step.read(weights, s > 0 && steps_in(chunk) > 1, lane);  // Past the last step, A is zero.
#pragma unroll
                for (int q = 0; q < 8; q++) {
                    const Vec<u32, 4> operand = step.operand(q);
#pragma unroll
                    for (int band = 0; band < BANDS; band++) mma(sums[BANDS == 1 ? q % STEPS : 0][band], operand, x[band][s][2 * q], x[band][s][2 * q + 1]);
                }
            }
        });
        __syncwarp();
        refill();
        if (++slot == plan.slots) slot = 0, parity ^= 1;
        if (lane % 4 >= plan.pairs) return;
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            float* kept = reinterpret_cast<float*>(memory + plan.sums_at) + sums_index(tile, band, lane / 4, lane % 4);
            Vec<float, 4> total = {};
            if (chunk >= WARPS) total = load<4>(kept);
#pragma unroll
            for (int i = 0; i < 4; i++) total[i] += factor * (BANDS == 1 && STEPS == 2 ? sums[0][band][i] + sums[STEPS - 1][band][i] : sums[0][band][i]);
            store(kept, total);
        }
    }

    // An Element is one result of a batch: its tile there, its row of the tile, its row of A, and its column of C or −1.
    struct Element { int tile, at, row, column; };

    INLINE Element element(int first, u32 i) const {
        u32 item = i / TILE_ROWS;
        const int row = plan.rows.split(item), tile = item << gated, at = i % TILE_ROWS;
        if (row >= rows || tile >= min(plan.batch, tiles - first)) return {tile, at, row, -1};
        const Place p = place(first + tile);
        return {tile, at, row, p.tile * TILE_ROWS + at < p.part.rows ? p.part.first_row + p.tile * TILE_ROWS + at : -1};
    }

    // total adds up the sums that the warps keep for an element.
    INLINE float total(const u8* shared, const Element& e, int side) const {
        const u8* kept = shared + plan.sums_at + 4 * (sums_index(e.tile + side, e.row / 8, e.at % 8, e.row % 8 / 2) + e.at / 8 * 2 + e.row % 2);
        float sum = 0;
#pragma unroll
        for (int i = 0; i < WARPS; i++) {
            if (i < chunks) sum += *reinterpret_cast<const float*>(kept + i * plan.warp_bytes);
        }
        return sum;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
block_mma(const u8* w, const u8* a, const float* norm, const __grid_constant__ Weights matrix, const __grid_constant__ Plan plan, EPILOGUE_PARAMETERS) {
    extern __shared__ __align__(128) u8 shared[];
    __shared__ u64 barriers[WARPS][MOST_SLOTS + 1];
    __shared__ float squares[MOST_WIDE_ROWS][WARPS];
    const Epilogue epilogue = EPILOGUE;
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), top = blockIdx.y * plan.rows.value, chunks = (matrix.steps + STEPS - 1) / STEPS;
    const int tiles = (plan.items - blockIdx.x + gridDim.x - 1) / gridDim.x << output.gated;
    const u32 lane = threadIdx.x % 32;
    const int own_chunks = (chunks - warp + WARPS - 1) / WARPS;
    const bool works = own_chunks > 0;
    Warp self{matrix, plan, w, a + i64(top) * plan.stride * (plan.wide ? 4 : 2), norm, shared + warp * plan.warp_bytes, shared_address(barriers[warp]),
              output.gated, min(int(plan.rows.value), output.m - top), tiles, chunks, own_chunks, warp, lane, own_chunks * tiles};

    if (plan.trigger == 0) release_later_kernels();
    if (lane <= MOST_SLOTS) barrier_init(self.barriers + 8 * lane, BULK && lane < MOST_SLOTS ? 1 : 32);
#if BULK
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    __syncwarp();
    if (works) self.next = self.describe(lane);
#pragma unroll 1
    while (self.copied < min(plan.slots, self.copies)) self.copy_weights(self.copied);
    if (plan.trigger == 3 && works && self.copied == self.copies) release_later_kernels();
    self.warm();
    if (norm && blockIdx.x * THREADS + threadIdx.x < (matrix.columns + 31) / 32) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(norm + 32 * (blockIdx.x * THREADS + threadIdx.x)));
    }
    Warp::Element element = self.element(0, threadIdx.x);
    await_earlier_results();
    if (works) self.copy_input(warp);
    if (plan.trigger == 1 || plan.trigger == 2 && works && self.copied == self.copies) release_later_kernels();

    for (int first = 0; first < tiles; first += plan.batch) {
        const int count = min(plan.batch, tiles - first), format = self.place(first + min(int(lane), count - 1)).part.format;
        if (first > 0) {
            element = self.element(first, threadIdx.x);
            __syncthreads();  // The epilogue has read the last batch's sums.
        }
        Sides sides;
        if (element.column >= 0) sides = epilogue.fetch(top + element.row, element.column);
        for (int chunk = warp; chunk < chunks; chunk += WARPS) {
            // A warp with one chunk keeps it for all batches.
            const bool several = own_chunks > 1;
            if (several || first == 0) self.take_input();
            if (chunk + WARPS < chunks) self.copy_input(chunk + WARPS);
            else if (several && first + count < tiles) self.copy_input(warp);
#pragma unroll 1
            for (int tile = 0; tile < count; tile++) self.multiply(tile, FormatList<FORMATS>::COUNT > 1 ? __shfl_sync(~0u, format, tile) : 0, chunk);
        }
        if (BANDS == 1 && norm && first == 0) {
#pragma unroll
            for (int row = 0; row < MOST_WIDE_ROWS; row++) {
                if (row < self.rows) squares[row][warp] = warp_sum(self.squares[row]) * (CHUNK_VECTORS / 32.0f);
            }
        }
        __syncthreads();
#pragma unroll 1
        for (int i = threadIdx.x; i < (count >> output.gated) * plan.rows.value * TILE_ROWS; i += THREADS) {
            if (i >= THREADS) {
                element = self.element(first, i);
                if (element.column >= 0) sides = epilogue.fetch(top + element.row, element.column);
            }
            if (element.column < 0) continue;
            float factor = 1;
            if (BANDS == 1 && norm) {
                float sum = 0;
#pragma unroll
                for (int j = 0; j < WARPS; j++) sum += squares[element.row][j];
                factor = rsqrtf(__fdividef(sum, matrix.columns) + plan.epsilon);
            }
            const float second = output.gated ? factor * self.total(shared, element, 1) : 0;
            epilogue.finish(top + element.row, element.column, factor * self.total(shared, element, 0), second, sides);
        }
    }
}
