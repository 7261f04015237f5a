// A ring of keys and values that Hopper's copy engine fills. Unlike with a Ring, the teams need not keep in step.
// A token must be one panel.

#include "attention_walk.cuh"

struct BoxRing {
    // A stage is released two steps after its own, and is filled a step later still, so that no team waits for a slower one.
    static constexpr int LEAD = STAGES - 3;

    const TensorMap &keys, &values;
    int batch, head, steps, step = 0;
    u32 stage = 0, parity = 0;
    const bool fetches = __shfl_sync(~0u, threadIdx.x / 32, 0) == 0;  // The shuffle tells the compiler that a warp agrees.

    // The barriers follow the teams' own tiles.
    static INLINE u32 full(u32 stage) { return own_tile(1, 0) + 16 * stage; }
    static INLINE u32 empty(u32 stage) { return full(stage) + 8; }

    static INLINE void prepare(const TensorMap& keys, const TensorMap& values) {
        if (threadIdx.x < STAGES) barrier_init(full(threadIdx.x), 1), barrier_init(empty(threadIdx.x), TEAMS * TEAM / 32);
        if (threadIdx.x == 0) prefetch_map(keys), prefetch_map(values);
        publish_shared();
        __syncthreads();
    }

    // The copies of the teams' own tiles have been started.
    INLINE BoxRing(const TensorMap& keys, const TensorMap& values, int batch, int head, int steps)
        : keys(keys), values(values), batch(batch), head(head), steps(steps) {
        commit_copies();
        if (!fetches || !is_elected()) return;
#pragma unroll 1
        for (int i = 0; i < min(LEAD, steps); i++) fetch(i, i);
    }

    INLINE void fetch(int step, u32 stage) const {
        barrier_expect(full(stage), 2 * TILE_BYTES);
#pragma unroll
        for (int i = 0; i < 2; i++) {
            asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, %2, %3, %4, 0}], [%5];"
                         ::"r"(stage_tile(stage, i)), "l"(i ? &values : &keys), "r"(step * STEP), "r"(head), "r"(batch), "r"(full(stage)) : "memory");
        }
    }

    INLINE void hold(const Owned&) const {
        await_copies<0>();
        publish_shared();
        __syncthreads();
    }

    INLINE void await() const { barrier_wait(full(stage), parity); }

    INLINE void refill() const {
        if (lane() == 0 && step >= 2) barrier_arrive(empty(stage - 2 + (stage < 2 ? STAGES : 0)));
        if (fetches && step + LEAD < steps && is_elected()) {
            const bool wraps = stage + LEAD >= STAGES;
            const u32 next = stage + LEAD - (wraps ? STAGES : 0);
            barrier_wait(empty(next), parity ^ !wraps);
            fetch(step + LEAD, next);
        }
        __syncwarp();
    }

    INLINE void advance() {
        if (step++, ++stage == STAGES) stage = 0, parity ^= 1;
    }

    INLINE void idle_until(int end) {
#pragma unroll 1
        for (; step < end; advance()) await(), refill();
    }
};
