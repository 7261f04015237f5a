// A block product of many rows on Hopper's tensor cores, which take the weights from registers as they are widened.
//
// Blocks persist. In each, the last warpgroup feeds a ring of stages through the copy engine. A stage has one step of
// TILE_M rows of A, and of a tile of the weights for each other warp. Those warps form up to MOST_GROUPS warpgroups.
// A is bfloat16, with each step's columns in the order of the weights' lanes; see block_prepare.cu.
//
// Where that would leave multiprocessors idle, several blocks share out the steps. Each stores its
// sums, and the one that finishes last adds them all up in a fixed order.
//
// WGMMA is the instruction, on the array sums.
#include "block_epilogue.cuh"
#include "block_format.cuh"
#include "hopper.cuh"
#include "overlap.cuh"

constexpr int GROUP = 128, GROUP_ROWS = 4 * TILE_ROWS, BOX_BYTES = TILE_M * 128, MOST_GROUPS = 3, MOST_STAGES = 12;
constexpr int STAGED_STRIDE = GROUP_ROWS + 4;  // keeps the writes of a warp on different banks

// Plan mirrors blockWgmmaPlan.
struct Plan {
    int jobs, first_items[3];  // an item is the tiles of one part, or of both in a gated product, that a block takes at once
    Divisor down, splits;      // a job is one of an item's tiles of A, and one split of its steps
    int steps_each;            // an even number, unless there is one split
    int stages, stage_bytes, slot_bytes, staged_at;
    int early_stages;  // whose weights are asked for before the previous kernel has ended
};

struct Job {
    int part, first_tile, top, first_step, steps;
    u32 result, split;  // the jobs that have one result differ in their split
};

// A Ring is a position among the stages.
struct Ring {
    u32 stage = 0, parity = 0;
    INLINE void advance(const Plan& plan) {
        if (++stage == plan.stages) stage = 0, parity ^= 1;
    }
};

typedef float Sums[TILE_M / 2];

INLINE void wgmma(Sums& sums, const Vec<u32, 4>& a, u64 b) { WGMMA; }

// pin keeps the compiler from moving any use of the sums across this point.
INLINE void pin(Sums& sums) {
#pragma unroll
    for (int i = 0; i < TILE_M / 2; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

struct Block {
    const Weights& matrix;
    const Plan& plan;
    u8* memory;
    u32 full, empty;  // the first barrier of each kind
    int gated, warps, warp;  // warps counts those that multiply
    u32 lane;

    INLINE Job locate(u32 index) const {
        Job job;
        job.split = plan.splits.split(index);
        job.result = index;
        job.top = plan.down.split(index) * TILE_M;
        job.part = (index >= plan.first_items[1]) + (index >= plan.first_items[2]);
        job.first_tile = (index - plan.first_items[job.part]) * (warps >> gated);
        job.first_step = job.split * plan.steps_each;
        job.steps = min(plan.steps_each, matrix.steps - job.first_step);
        return job;
    }

    // A Feed has what a feeding warp needs for a job's copies. Each lane copies the weights of one warp of the warpgroup with its number.
    struct Feed {
        const u8* from;
        int header_bytes, step_bytes;
    };

    INLINE int fed_warp() const { return 4 * lane + warp % 4; }

    INLINE Feed feed(const u8* w, const Job& job) const {
        const Part& part = matrix.parts[job.part + (warp & gated)];
        Feed f;
        with_format(part.format, [&](auto format) { f.header_bytes = format.HEADER_BYTES, f.step_bytes = format.STEP_BYTES; });
        const int tile = min(job.first_tile + (fed_warp() >> gated), (part.rows - 1) / TILE_ROWS);
        f.from = w + part.offset + tile * part.tile_bytes + i64(job.first_step / 2) * (f.header_bytes + 2 * f.step_bytes);
        return f;
    }

    // The first two feeding warps also copy a box of A each.
    INLINE bool feeds_input() const { return warp % 4 < 2; }

    INLINE void copy_weights(Feed& f, int step, u32 stage) const {
        const int skipped = step % 2 * f.header_bytes, bytes = f.header_bytes + f.step_bytes - skipped;
        if (lane == 0) barrier_expect(full + 8 * stage, feeds_input() * BOX_BYTES + warps / 4 * bytes);
        __syncwarp();
        if (lane < warps / 4) {
            const u32 to = shared_address(memory) + stage * plan.stage_bytes + 2 * BOX_BYTES + fed_warp() * plan.slot_bytes + skipped;
            asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                         ::"r"(to), "l"(f.from), "r"(bytes), "r"(full + 8 * stage) : "memory");
        }
        f.from += bytes;
    }

    // produce goes on with the first job, whose first few steps have their weights on the way.
    INLINE void produce(const u8* w, const TensorMap& a, Job job, Feed f, int started) const {
        Ring ring;
        for (u32 index = blockIdx.x;;) {
#pragma unroll 1
            for (int step = 0; step < job.steps; step++, ring.advance(plan)) {
                if (step >= started) {
                    barrier_wait(empty + 8 * ring.stage, ring.parity ^ 1);
                    copy_weights(f, step, ring.stage);
                }
                if (feeds_input() && lane == 0) {
                    const u32 to = shared_address(memory) + ring.stage * plan.stage_bytes + warp % 4 * BOX_BYTES;
                    copy_box<1>(to, a, (job.first_step + step) * STEP_COLUMNS + warp % 4 * 64, job.top, 0, full + 8 * ring.stage);
                }
            }
            if ((index += gridDim.x) >= plan.jobs) break;
            job = locate(index), f = feed(w, job), started = 0;
        }
    }

    INLINE void release(u32 stage) const {
        if (lane == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(empty + 8 * stage) : "memory");
    }

    // multiply widens each half of a step while the tensor cores work on the half before it.
    template <class F> INLINE void multiply(F weights, Sums& sums, Ring& ring, int steps) const {
        u32 previous = 0;
        int step = 0;
#pragma unroll 1
        do {
            const u8 *stage = memory + ring.stage * plan.stage_bytes, *slot = stage + 2 * BOX_BYTES + warp * plan.slot_bytes;
            const u32 input = (shared_address(stage) & 0x3ffff) / 16;
            barrier_wait(full + 8 * ring.stage, ring.parity);
            if (step % 2 == 0) weights.read_header(slot, lane);
            weights.read_step(slot + F::HEADER_BYTES, lane);
#pragma unroll
            for (int half = 0; half < 2; half++) {
                Vec<u32, 4> operands[4];
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    operands[i] = weights.operand(4 * half + i);
#pragma unroll
                    for (int j = 0; j < 4; j++) asm volatile("" : "+r"(operands[i][j]));
                }
                wgmma_begin();
#pragma unroll
                for (int i = 0; i < 4; i++) wgmma(sums, operands[i], swizzled_operand(0, 0) | input + half * (BOX_BYTES / 16) + 2 * i);
                wgmma_commit();
                wgmma_wait<1>();
                if (half == 0 && step > 0) release(previous);
            }
            previous = ring.stage;
            ring.advance(plan);
        } while (++step < steps);
        wgmma_wait<0>();
        pin(sums);
        release(previous);
#pragma unroll
        for (int i = 0; i < TILE_M / 2; i++) sums[i] *= 1 / F::SHRINK;
    }

    INLINE void sync_group() const { asm volatile("bar.sync %0, %1;" ::"r"(1 + warp / 4), "n"(GROUP) : "memory"); }

    // join stores a split's sums. In the warpgroup that does so last, it gives the sums of all splits, and true.
    INLINE bool join(Sums& sums, const Job& job, float4* partial, u32* arrivals) const {
        constexpr int VECTORS = TILE_M / 8;
        const u32 result = job.result * (warps / 4) + warp / 4;
        partial += i64(result) * plan.splits.value * VECTORS * GROUP + threadIdx.x % GROUP;
#pragma unroll
        for (int i = 0; i < VECTORS; i++) {
            __stcg(partial + (job.split * VECTORS + i) * GROUP, {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]});
        }
        sync_group();
        u32 before = 0, last;
        if (threadIdx.x % GROUP == 0) asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], 1;" : "=r"(before) : "l"(arrivals + result) : "memory");
        asm volatile("{ .reg .pred p; setp.eq.u32 p, %1, %2; bar.red.or.pred p, %3, %4, p; selp.u32 %0, 1, 0, p; }"
                     : "=r"(last) : "r"(before), "r"(plan.splits.value - 1), "r"(1 + warp / 4), "n"(GROUP) : "memory");
        if (!last) return false;
#pragma unroll
        for (int i = 0; i < TILE_M / 2; i++) sums[i] = 0;
#pragma unroll (TILE_M > 32 ? 1 : 4)
        for (int split = 0; split < plan.splits.value; split++) {
#pragma unroll
            for (int i = 0; i < VECTORS; i++) {
                const float4 v = __ldcg(partial + (split * VECTORS + i) * GROUP);
                sums[4 * i] += v.x, sums[4 * i + 1] += v.y, sums[4 * i + 2] += v.z, sums[4 * i + 3] += v.w;
            }
        }
        return true;
    }

    // finish takes a warpgroup's sums through shared memory, so that a thread gets four neighbours in a row of C.
    INLINE void finish(const Sums& sums, const Job& job, const Epilogue& e) const {
        float* staged = reinterpret_cast<float*>(memory + plan.staged_at) + warp / 4 * TILE_M * STAGED_STRIDE;
        if (plan.staged_at > 0) sync_group();  // The last job's sums have been read.
#pragma unroll
        for (int i = 0; i < TILE_M / 2; i++) {
            staged[(i / 4 * 8 + lane % 4 * 2 + i % 2) * STAGED_STRIDE + warp % 4 * TILE_ROWS + i / 2 % 2 * 8 + lane / 4] = sums[i];
        }
        sync_group();

        // In a gated product, a tile of the first part is followed by that of the second.
        const Part& part = matrix.parts[job.part];
        const int across = 16 >> gated, x = threadIdx.x % across * 4, rows = min(TILE_M, e.m - job.top), stride = GROUP / 16 << gated;
        const int weight_row = (job.first_tile + (warp / 4 * 4 >> gated)) * TILE_ROWS + x, column = part.first_row + weight_row;
        const int first = threadIdx.x % GROUP >> 4 - gated;
        if (weight_row >= part.rows) return;
        staged += x + gated * (x & 16);
        const Vec<float, 4> bias = e.bias ? load<4>(e.bias + column) : Vec<float, 4>{};
        const bool linear = e.activation == 0 && !e.accumulates && !gated;
        if (!gated) {
            // The linear part has a pass of its own, which keeps many loads in flight.
            constexpr int BATCH = TILE_M > 64 ? 8 : 4;
#pragma unroll 1
            for (int y = first; y < rows; y += 8 * BATCH) {
                Words<16> residuals[BATCH] = {};
#pragma unroll
                for (int i = 0; i < BATCH; i++) {
                    if (e.residual) read_four_bits(residuals[i].at, e.residual, e.type, i64(job.top + min(y + 8 * i, rows - 1)) * e.n + column);
                }
                const auto add = [&](int type) {
#pragma unroll
                    for (int i = 0; i < BATCH; i++) {
                        Vec<float, 4> v = load<4>(staged + (y + 8 * i) * STAGED_STRIDE);
                        const Vec<float, 4> residual = from_four_elements(residuals[i].at, type);
#pragma unroll
                        for (int j = 0; j < 4; j++) v[j] = v[j] * e.scalars[0] + bias[j] + residual[j];
                        if (!linear) store(staged + (y + 8 * i) * STAGED_STRIDE, v);
                        else if (y + 8 * i < rows) write_vector(e.c, type, i64(job.top + y + 8 * i) * e.n + column, v);
                    }
                };
                if (e.type == FLOAT32) add(FLOAT32);
                else if (e.type == FLOAT16) add(FLOAT16);
                else add(BFLOAT16);
            }
        }
#pragma unroll 1
        for (int y = first; y < rows && !linear; y += stride) {
            const i64 at = i64(job.top + y) * e.n + column;
            Vec<float, 4> v = load<4>(staged + y * STAGED_STRIDE);
            const Vec<float, 4> second = load<4>(staged + y * STAGED_STRIDE + gated * TILE_ROWS);
            e.activate(v);
            if (gated) {
#pragma unroll
                for (int j = 0; j < 4; j++) v[j] *= second[j];
            } else if (e.accumulates) {
                const Vec<float, 4> old = read_vector<4>(e.c, e.type, at);
#pragma unroll
                for (int j = 0; j < 4; j++) v[j] += old[j];
            }
            write_vector(e.c, e.type, at, v);
        }
    }

    INLINE void consume(const Epilogue& epilogue, float4* partial, u32* arrivals) const {
        Ring ring;
        for (u32 index = blockIdx.x; index < plan.jobs; index += gridDim.x) {
            const Job job = locate(index);
            Sums sums = {};
            pin(sums);
            with_format(matrix.parts[job.part].format, [&](auto weights) { multiply(weights, sums, ring, job.steps); });
            // A block with one job stages its sums in the ring, once no warp reads that.
            if (plan.staged_at == 0) asm volatile("bar.sync %0, %1;" ::"n"(1 + MOST_GROUPS), "r"(32 * warps) : "memory");
            if (plan.splits.value == 1 || join(sums, job, partial, arrivals)) finish(sums, job, epilogue);
            __syncwarp();
        }
    }
};

extern "C" __global__ void __launch_bounds__((MOST_GROUPS + 1) * GROUP, 1)
block_wgmma(const u8* w, const __grid_constant__ TensorMap a, float4* partial, u32* arrivals, const __grid_constant__ Weights matrix,
            const __grid_constant__ Plan plan, EPILOGUE_PARAMETERS) {
    extern __shared__ __align__(1024) u8 memory[];
    __shared__ u64 full[MOST_STAGES], empty[MOST_STAGES];
    const int warps = blockDim.x / 32 - 4, warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    const Block block{matrix, plan, memory + (-shared_address(memory) & 1023),
                      computed_once(shared_address(full)), computed_once(shared_address(empty)), output.gated, warps, warp, lane_index()};
    if (threadIdx.x < MOST_STAGES) {
        barrier_init(block.full + 8 * threadIdx.x, 4);
        barrier_init(block.empty + 8 * threadIdx.x, warps);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    release_later_kernels();
    __syncthreads();
    const Job job = block.locate(blockIdx.x);
    const int started = min(plan.early_stages, job.steps);
    Block::Feed feed;
    if (warp >= warps) {
        feed = block.feed(w, job);
        if (warp == warps) asm volatile("prefetch.tensormap [%0];" ::"l"(&a));
#pragma unroll 1
        for (int step = 0; step < started; step++) block.copy_weights(feed, step, step);
    }
    await_earlier_results();
    if (warp >= warps) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
        block.produce(w, a, job, feed, started);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
        block.consume(EPILOGUE, partial, arrivals);
    }
}
