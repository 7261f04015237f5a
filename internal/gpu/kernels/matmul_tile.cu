// A product of half types on Hopper, for layers that are over in a few microseconds.
//
// A block takes one tile: a warp feeds a ring of stages through the copy engine, and each of TEAMS warpgroups
// has 64 rows. Constant weights are fetched while the kernel ahead still runs. The blocks of a cluster split one tile's K.
//
// With STAGED, the residual and the result move through the copy engine too, in the stages' room for A.
// A block then goes on to further tiles. Without it they move through registers, which is quicker for a small tile.
//
// NORMED sums the squares of A's rows as they pass, and scales the sums afterwards. With GATED, the
// right half of a tile comes from the second part of B, and multiplies the left half's results.
//
// WGMMA is the instruction, on the array sums. PROGRAM is the epilogue's code.
#include "overlap.cuh"
#include "program.cuh"
#include "transfer.cuh"

constexpr int TILE_M = 64 * TEAMS, TILE_K = 64, WARPS = 4 * TEAMS, MOST_STAGES = 16;
constexpr int A_BYTES = TILE_M * 128, STAGE_BYTES = A_BYTES + TILE_N * 128;
// Where a matrix's lines run along N, it is copied in panels of PANEL columns.
constexpr int PANEL_LINE_BYTES = 2 * PANEL;
constexpr int WIDTH = TILE_N >> GATED;  // of the tile in C
// A warp's sums for one block of a split take this much room.
constexpr int PART_BYTES = 16 * TILE_N * sizeof(float);

// Shared memory holds a Control, the stages, and the parts that the other blocks of a split send.
struct alignas(1024) Control {
    struct { u64 full, empty; } barriers[MOST_STAGES];
    u64 parts_full;
    float bias[2][TILE_N];  // for one tile and the next
};
extern __shared__ __align__(1024) u8 memory[];

// A Problem is mirrored by tileProblem.
struct Problem {
    i64 c_row, residual_row;
    Divisor splits, across;
    int m, n, tiles, steps, steps_each, stages, constant_b;
    float epsilon, share;  // of the norm; share is 1/K
};

typedef float Sums[TILE_N / 2];

INLINE Control& control() { return *reinterpret_cast<Control*>(memory); }
INLINE u32 stage_address(u32 stage) { return shared_address(memory) + sizeof(Control) + stage * STAGE_BYTES; }
INLINE u32 lane() { return threadIdx.x % 32; }

// A Job is a block's present tile, and its stretch of K. Tiles are counted for whole clusters.
struct Job {
    u32 split, tile, clusters;
    int down, top, left, first_k, steps;

    INLINE Job(const Problem& p) : tile(blockIdx.x), clusters(p.splits.divide(gridDim.x)) {
        split = p.splits.split(tile);
        first_k = split * p.steps_each * TILE_K;
        steps = min(p.steps_each, p.steps - int(split) * p.steps_each);
        locate(p);
    }
    INLINE void locate(const Problem& p) {
        u32 row = tile;
        left = p.across.split(row) * WIDTH;
        down = row, top = row * TILE_M;
    }
    // advance moves on to the block's next tile, if it has one.
    INLINE bool advance(const Problem& p) {
        if (!STAGED || (tile += clusters) >= p.tiles) return false;
        locate(p);
        return true;
    }
};

// A Ring is a position among the stages. It carries its addresses along, as working them out would hold up a short step.
struct Ring {
    u32 stage = stage_address(0), full = shared_address(control().barriers), parity = 0;
    u32 stages, left;

    INLINE Ring(u32 stages) : stages(stages), left(stages) {}
    INLINE u32 empty() const { return full + sizeof(u64); }
    INLINE void advance() {
        const u32 move = --left == 0 ? 1 - stages : 1;
        stage += move * STAGE_BYTES, full += move * sizeof(Control::barriers[0]);
        if (left == 0) left = stages, parity ^= 1;
    }
};

// each_box_of_b calls f with the offset in a stage, and the coordinates, of the boxes that this block copies for a step.
template <class F> INLINE void each_box_of_b(const Problem& p, const Job& job, int step, F f) {
    const int k = job.first_k + step * TILE_K;
    auto column = [&](int x) { return job.left + (GATED && x >= WIDTH ? x - WIDTH + p.n : x); };
    if constexpr (B_ALONG_K) {
#pragma unroll
        for (int x = 0; x < TILE_N; x += WIDTH) f(A_BYTES + x * 128, k, column(x));
    } else {
#pragma unroll
        for (int x = 0; x < TILE_N; x += PANEL) f(A_BYTES + x * 128, column(x), k);
    }
}

INLINE void produce(const Problem& p, Job job, const TensorMap& a, const TensorMap& b, const TensorMap& residual) {
    auto copy_a = [&](int step, const Ring& to) { copy_box<1>(to.stage, a, job.first_k + step * TILE_K, job.top, 0, to.full); };
    auto copy_b = [&](int step, const Ring& to) {
        barrier_expect(to.full, STAGE_BYTES);
        each_box_of_b(p, job, step, [&](u32 offset, int x, int y) { copy_box<1>(to.stage + offset, b, x, y, 0, to.full); });
    };
    int ahead = p.constant_b ? min(job.steps, p.stages) : 0;
    Ring ring(p.stages), early = ring;
#pragma unroll 1
    for (int step = 0; step < ahead; step++, early.advance()) copy_b(step, early);
    if (p.constant_b) {  // The tiles of a column take turns to bring the rest as far as L2.
        const int turns = max(p.across.divide(job.clusters), 1);
#pragma unroll 1
        for (int step = ahead + job.down; step < job.steps; step += turns) each_box_of_b(p, job, step, [&](u32, int x, int y) { prefetch_box(b, x, y, 0); });
    }
    await_earlier_results();
#pragma unroll 1
    for (int step = 0; step < ahead; step++, ring.advance()) copy_a(step, ring);
#pragma unroll 1
    do {
#pragma unroll 1
        for (int step = ahead; step < job.steps; step++, ring.advance()) {
            barrier_wait(ring.empty(), ring.parity ^ 1);
            copy_b(step, ring), copy_a(step, ring);
        }
        ahead = 0;
#pragma unroll 1
        for (int column = 0; column < WIDTH * STAGED; column += 64, ring.advance()) {  // Each 64 columns of results get a stage.
            const int width = min(64, WIDTH - column) * HAS_RESIDUAL;
            barrier_wait(ring.empty(), ring.parity ^ 1);
            barrier_expect(ring.full, 2 * TILE_M * width);
            for (int x = 0; x < width; x += PANEL) copy_box<1>(ring.stage + 2 * TILE_M * x, residual, job.left + column + x, job.top, 0, ring.full);
        }
    } while (job.advance(p));
}

INLINE void wgmma(Sums& sums, u64 a, u64 b, u32 accumulate) { WGMMA; }

// pin keeps the compiler from moving any use of the sums across this point.
INLINE void pin(Sums& sums) {
#pragma unroll
    for (int i = 0; i < TILE_N / 2; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

// release hands a stage back to the producer, given its barrier.
INLINE void release(u32 empty) {
    if (is_elected()) barrier_arrive(empty);
}

// add_squares adds a quarter of a step's squares in each of the thread's two rows. Their order, and so the swizzle, does not matter.
INLINE void add_squares(float (&squares)[4], u32 stage, int warp) {
    const u8* rows = memory + (stage - shared_address(memory)) + (16 * warp + lane() / 4) * 128;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const Vec<TA, 8> eight = load<8>(reinterpret_cast<const TA*>(rows + i % 2 * 8 * 128 + (lane() % 8 ^ i / 2 * 4) * 16));
#pragma unroll
        for (int j = 0; j < 8; j++) squares[i] += widen(eight[j]) * widen(eight[j]);
    }
}

INLINE void normalize(const Problem& p, Sums& sums, const float (&squares)[4]) {
    float scales[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        float total = squares[half] + squares[half + 2];
        total += __shfl_xor_sync(~0u, total, 1), total += __shfl_xor_sync(~0u, total, 2);
        scales[half] = rsqrt(total * p.share + p.epsilon);
    }
#pragma unroll
    for (int i = 0; i < TILE_N / 2; i++) sums[i] *= scales[i / 2 % 2];
}

// multiply also releases the stage that the last tile's results leave from, unless its barrier is given as 0.
INLINE void multiply(const Problem& p, Sums& sums, Ring& ring, int steps, int warp, u32 previous) {
    constexpr int B_STEP = (B_ALONG_K ? 32 : 16 * PANEL_LINE_BYTES) / 16;
    const u64 a = swizzled_operand(TEAMS > 1 ? warp / 4 * 64 * 128 : 0, 0);
    const u64 b = swizzled_operand<B_ALONG_K ? 128 : PANEL_LINE_BYTES>(A_BYTES, TILE_K * PANEL_LINE_BYTES);
    float squares[4] = {};
    int step = 0;
#pragma unroll 1
    do {
        const u32 offset = ring.stage % (1 << 18) / 16;
        auto moved = [&](u64 operand, u32 more) { return operand & 0xffffffff00000000 | u32(operand) + offset + more; };
        barrier_wait(ring.full, ring.parity);
        pin(sums);
        wgmma_begin();
#pragma unroll
        for (int k = 0; k < TILE_K / 16; k++) wgmma(sums, moved(a, 2 * k), moved(b, k * B_STEP), k > 0 || step > 0);
        wgmma_commit();
        if (NORMED) add_squares(squares, ring.stage, warp);
        if (STAGED && step == 0) await_stored_boxes<0>();
        wgmma_wait<1>();
        if (previous != 0) release(previous);
        previous = ring.empty();
        ring.advance();
    } while (++step < steps);
    wgmma_wait<0>();
    pin(sums);
    release(previous);
    if (NORMED) normalize(p, sums, squares);
}

// In a split, warp w's rows are finished by block w modulo the splits.
INLINE u32 owner_of(const Problem& p, u32 warp) { return p.splits.split(warp); }

// gather_parts sends a warp's sums to their owner, or adds those of the other blocks in a fixed order.
INLINE void gather_parts(const Problem& p, const Job& job, Sums& sums, u32 warp) {
    const u32 others = p.splits.value - 1, owner = owner_of(p, warp), barrier = shared_address(&control().parts_full);
    const u32 parts = stage_address(p.stages) + p.splits.divide(warp) * others * PART_BYTES + lane() * 16;
    if (owner != job.split) {
        const u32 to = in_block(parts + (job.split - (job.split > owner)) * PART_BYTES, owner), sent = in_block(barrier, owner);
#pragma unroll
        for (int i = 0; i < TILE_N / 2; i += 4) send_vector(to + 128 * i, {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]}, sent);
        return;
    }
    barrier_wait(barrier, 0);
    const float* part = reinterpret_cast<const float*>(memory + (parts - shared_address(memory)));
#pragma unroll 1
    for (u32 other = 0; other < others; other++, part += PART_BYTES / sizeof(float)) {
#pragma unroll
        for (int i = 0; i < TILE_N / 2; i += 4) {
            const Vec<float, 4> four = load<4>(part + 32 * i);
#pragma unroll
            for (int j = 0; j < 4; j++) sums[i + j] += four[j];
        }
    }
}

// finish runs the epilogue on 16 columns. A thread has four pairs there: two rows, 8 apart, and then the same 8 columns on.
INLINE Vec<T, 8> finish(const Sums& sums, int column, const float* biases, const u32* residual, const T* scalars) {
    Vec<T, 8> result;
    Vec<float, 2> bias[2] = {};
#pragma unroll
    for (int i = 0; i < 2 * HAS_BIAS; i++) bias[i] = load<2>(biases + column + 8 * i + lane() % 4 * 2);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const T in[] = {sums[column / 2 + i], bias[i / 4][i % 2], widen(TA{u16(residual[i / 2] >> i % 2 * 16)})};
        T out[1];
        PROGRAM
        result[i] = GATED ? out[0] * sums[(column + TILE_N - WIDTH) / 2 + i] : out[0];
    }
    return result;
}

// A DirectEpilogue reads the residual before the product starts, and stores from registers.
struct DirectEpilogue {
    u32 residual[TILE_N / 4] = {};

    // Positions outside the matrix read its edge, and their results are dropped.
    INLINE void fetch(const Problem& p, const Job& job, int warp, const TA* from) {
#pragma unroll
        for (int i = 0; i < TILE_N / 4 * HAS_RESIDUAL; i++) {
            const int row = min(int(job.top + 16 * warp + lane() / 4 + i % 2 * 8), p.m - 1), column = min(int(job.left + i / 2 * 8 + lane() % 4 * 2), p.n - 2);
            asm volatile("ld.global.b32 %0, [%1];" : "=r"(residual[i]) : "l"(from + row * p.residual_row + column) : "memory");
        }
    }

    INLINE void run(const Problem& p, const Job& job, int warp, const Sums& sums, const T* scalars, TC* c) const {
        const int top = job.top + 16 * warp + lane() / 4;
        const bool odd = lane() % 2;
#pragma unroll
        for (int column = 0; column < WIDTH; column += 16) {
            const Vec<T, 8> y = finish(sums, column, control().bias[0], residual + column / 4, scalars);
#pragma unroll
            for (int half = 0; half < 2; half++) {
                TC* row = c + (top + 8 * half) * p.c_row + job.left + column;
                const int room = top + 8 * half < p.m ? p.n - job.left - column : 0;
                if constexpr (is_half<TC>) {  // Neighbours trade pairs, so that a row gets whole sectors.
                    const u32 near = pack_halves<TA>(y[2 * half], y[2 * half + 1]), far = pack_halves<TA>(y[4 + 2 * half], y[5 + 2 * half]);
                    const u32 traded = __shfl_xor_sync(~0u, odd ? near : far, 1);
                    const int at = odd * 8 + lane() / 2 % 2 * 4;
                    if (at < room) *reinterpret_cast<uint2*>(row + at) = odd ? uint2{traded, far} : uint2{near, traded};
                } else {
#pragma unroll
                    for (int i = 0; i < 2; i++) {
                        if (8 * i < room) *reinterpret_cast<float2*>(row + 8 * i + lane() % 4 * 2) = {y[4 * i + 2 * half], y[4 * i + 2 * half + 1]};
                    }
                }
            }
        }
    }
};

// finish_staged puts each 64 columns of a warp's results in the next stage, where their residual is, and stores them from there.
// It returns the barrier of the last of those stages, which it has not released.
INLINE u32 finish_staged(const Job& job, int warp, Ring& ring, const Sums& sums, const float* biases, const T* scalars, const TensorMap& c) {
    u32 previous = 0;
    const u32 row = 16 * warp + lane() % 16, swizzle = PANEL == 64 ? row % 8 : row / 2 % 4;
#pragma unroll
    for (int left = 0; left < WIDTH; left += PANEL) {
        if (left % 64 == 0) barrier_wait(ring.full, ring.parity);
        const u32 panel = ring.stage + left % 64 * 2 * TILE_M;
#pragma unroll
        for (int column = 0; column < PANEL; column += 16) {
            const u32 at = panel + row * PANEL_LINE_BYTES + ((column / 8 + lane() / 16) ^ swizzle) * 16;
            u32 w[4] = {};
            if (HAS_RESIDUAL) asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(at));
            const Vec<T, 8> y = finish(sums, left + column, biases, w, scalars);
#pragma unroll
            for (int i = 0; i < 4; i++) w[i] = pack_halves<TA>(y[2 * i], y[2 * i + 1]);
            store_matrices(at, w);
        }
        publish_shared();
        __syncwarp();
        if (is_elected()) store_box(c, job.left + left, job.top + 16 * warp, 0, panel + 16 * warp * PANEL_LINE_BYTES);
        if (left > 0 && left % 64 == 0) await_stored_boxes<1>(), release(previous);
        if ((left + PANEL) % 64 == 0 || left + PANEL == WIDTH) previous = ring.empty(), ring.advance();
    }
    return previous;
}

extern "C" __global__ void __launch_bounds__(32 * WARPS + 32, RESIDENT)
matmul_tile(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, const __grid_constant__ TensorMap c_map,
            const __grid_constant__ TensorMap residual_map, TC* c, const TBIAS* bias, const TA* residual,
            T alpha, T first, T second, T third, const __grid_constant__ Problem p) {
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    Job job(p);
    const bool is_split = !STAGED && !NORMED && p.splits.value > 1;
    if (warp < WARPS && is_elected()) {  // A warp makes its barriers one after another, so they all share the work.
#pragma unroll 1
        for (int stage = warp; stage < p.stages; stage += WARPS) {
            barrier_init(shared_address(&control().barriers[stage].full), 1);
            barrier_init(shared_address(&control().barriers[stage].empty), WARPS);
        }
    }
    if (threadIdx.x == 32 * WARPS && is_split) {
        const u32 barrier = shared_address(&control().parts_full), owned = p.splits.divide(WARPS + p.splits.value - 1 - job.split);
        barrier_init(barrier, 1);
        barrier_expect(barrier, owned * (p.splits.value - 1) * PART_BYTES);
    }
    if (threadIdx.x == 32 * WARPS) {
        prefetch_map(b), prefetch_map(a);
        if (STAGED) prefetch_map(c_map);
        if (STAGED && HAS_RESIDUAL) prefetch_map(residual_map);
    }
    publish_shared();
    __syncthreads();
    if (is_split) cluster_start();

    if (warp == WARPS) {
        if (is_elected()) produce(p, job, a, b, residual_map);
        __syncwarp();
    } else {
        constexpr int THREADS = 32 * WARPS, OWN_BIASES = HAS_BIAS ? (TILE_N + THREADS - 1) / THREADS : 0;
        auto own_bias = [&](int i) { return bias + min(int(job.left + (threadIdx.x + i * THREADS) % TILE_N), p.n - 1); };
#pragma unroll
        for (int i = 0; i < OWN_BIASES; i++) prefetch_to_l2(own_bias(i));
        settle(c + job.top * p.c_row, residual + job.top * p.residual_row);
        await_earlier_results();
        release_later_kernels();  // Any sooner, and waiting blocks crowd onto the same multiprocessors.
        const T scalars[] = {alpha, first, second, third};
        const bool finishes = !is_split || owner_of(p, warp) == job.split;
        DirectEpilogue direct;
        if (!STAGED && finishes) direct.fetch(p, job, warp, residual);
        Sums sums;
        Ring ring(p.stages);
        u32 unreleased = 0, turn = 0;
#pragma unroll 1
        do {
            TBIAS held[OWN_BIASES + 1];
#pragma unroll
            for (int i = 0; i < OWN_BIASES; i++) held[i] = *own_bias(i);
            multiply(p, sums, ring, job.steps, warp, unreleased);
#pragma unroll
            for (int i = 0; i < OWN_BIASES; i++) {
                if (const int at = threadIdx.x + i * THREADS; at < TILE_N) control().bias[turn][at] = widen(held[i]);
            }
            if (HAS_BIAS) asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");
            if (is_split) gather_parts(p, job, sums, warp);
            if constexpr (STAGED) unreleased = finish_staged(job, warp, ring, sums, control().bias[turn], scalars, c_map);
            else if (finishes) direct.run(p, job, warp, sums, scalars, c);
            turn ^= 1;
        } while (job.advance(p));
        if (STAGED) await_stored_boxes<0>();
    }
}
