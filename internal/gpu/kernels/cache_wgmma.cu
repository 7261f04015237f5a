// Flash attention over the cache on Hopper. It follows cache_write.
//
// One warp feeds rings of keys and values through the copy engine, in boxes of 64 positions that each lie in one page.
// Two teams have 64 rows each. A team starts a step's dot products together with the last step's weighted sum,
// and the teams take turns at that, so that the tensor cores work while the exponentials are taken.

#include "cache_prompt.cuh"

constexpr int BOX = 64, STEP_BOXES = STEP / BOX, TILE_BYTES = STEP * TOKEN_BYTES;
enum Which { KEYS, VALUES };

struct Shared {
    u8 tiles[STAGES][2][TILE_BYTES];
    u8 queries[TEAMS][TEAM_ROWS * TOKEN_BYTES];
    u64 full[STAGES][2], empty[STAGES][2];
    u64 queries_full, edge_full;
};

// A Slot is the place of a step's keys or values in the ring.
struct Slot {
    u32 tile, full, empty, parity;

    INLINE Slot(Shared& shared, u32 step, Which which)
        : tile(shared_address(shared.tiles[step % STAGES][which])), full(shared_address(&shared.full[step % STAGES][which])),
          empty(shared_address(&shared.empty[step % STAGES][which])), parity(step / STAGES % 2) {}

    INLINE void await() const { barrier_wait(full, parity); }
    INLINE void release() const {
        if (lane() == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(empty) : "memory");
    }
};

// copy_heads starts the copy of 64 heads to a tile of ROWS rows, from row top on. Those outside the tensor become zeros.
template <int ROWS> INLINE void copy_heads(u32 tile, int top, const TensorMap& map, int row, int list, u32 barrier) {
#pragma unroll
    for (int feature = 0; feature < DIM; feature += PANEL) copy_box<1>(tile + place<ROWS>(top, feature / 8), map, feature, row, list, barrier);
}

// clear_rows has a warp fill some rows of a step's tile with zeros.
INLINE void clear_rows(u32 tile, int first, int end) {
    constexpr int CHUNKS = DIM / 8;
#pragma unroll 1
    for (int i = first * CHUNKS + lane(); i < end * CHUNKS; i += 32) {
        asm volatile("st.shared.v4.b32 [%0], {0, 0, 0, 0};" ::"r"(tile + place<STEP>(i / CHUNKS, i % CHUNKS)) : "memory");
    }
}

INLINE void produce(Shared& shared, const Cache& cache, const PromptJob& job, const TensorMap& query_map, const TensorMap& key_map, const TensorMap& value_map) {
    const Problem& p = cache.p;
    const u32 queries_full = shared_address(&shared.queries_full), edge_full = shared_address(&shared.edge_full);
    if (lane() == 0) {
        barrier_expect(queries_full, sizeof(shared.queries));
#pragma unroll
        for (int team = 0; team < TEAMS; team++) {
            copy_heads<TEAM_ROWS>(shared_address(shared.queries[team]), 0, query_map, job.top + team * TEAM_ROWS, job.sequence * p.key_heads.value + job.key_head, queries_full);
        }
    }
    // The lanes look up 32 boxes at a time. A list is one key head of one page, and -1 gives zeros.
    int own_list;
    u32 edge_parity = 0;
#pragma unroll 1
    for (int step = 0; step < job.steps; step++) {
        const int key = job.first_key + step * STEP, box = step * STEP_BOXES % 32;
        if (box == 0) {
            own_list = -1;
            if (const int position = key + lane() * BOX; position < job.end_seen) {
                const int page = cache.read_page(job.sequence, position);
                cache.check_page(page);
                if (cache.has_page(page)) own_list = page * p.key_heads.value + job.key_head;
            }
        }
        auto fetch = [&](const Slot& slot, const TensorMap& map, u32 barrier) {
            barrier_wait(slot.empty, slot.parity ^ 1);
            if (lane() == 0) barrier_expect(barrier, TILE_BYTES);
#pragma unroll
            for (int i = 0; i < STEP_BOXES; i++) {
                u32 position = key + i * BOX;
                const int list = __shfl_sync(~0u, own_list, box + i), row = p.page_length.split(position);
                if (lane() == 0) copy_heads<STEP>(slot.tile, i * BOX, map, row, list, barrier);
            }
        };
        const Slot k(shared, step, KEYS), v(shared, step, VALUES);
        const int first = job.first_seen - key, end = job.end_seen - key;
        const bool at_edge = first > 0 || end < STEP && end % BOX != 0;
        fetch(k, key_map, k.full);
        fetch(v, value_map, at_edge ? edge_full : v.full);
        if (!at_edge) continue;
        // Values that no row sees may be NaN, which a weight of 0 does not remove.
        barrier_wait(edge_full, edge_parity);
        edge_parity ^= 1;
        clear_rows(v.tile, 0, max(first, 0)), clear_rows(v.tile, min(end, STEP), min((end + BOX - 1) / BOX * BOX, STEP));
        publish();
        __syncwarp();
        if (lane() == 0) barrier_expect(v.full, 0);
    }
}

INLINE void await_turn(int team) { asm volatile("bar.sync %0, %1;" ::"r"(1 + team), "n"(2 * TEAM) : "memory"); }
INLINE void pass_turn(int team) { asm volatile("bar.arrive %0, %1;" ::"r"(2 - team), "n"(2 * TEAM) : "memory"); }

INLINE void consume(Shared& shared, WarpRows& rows, Sums<DIM>& sums, int team, int steps) {
    const Owned own = {shared_address(shared.queries[team])};
    Halves<STEP> weights;
    auto await_keys = [&](int step) { Slot(shared, min(step, steps - 1), KEYS).await(); };
    if (team == 1 && steps > 1) pass_turn(team);
    barrier_wait(shared_address(&shared.queries_full), 0);
    {
        const Slot k(shared, 0, KEYS);
        Sums<STEP> s;
        await_keys(0);
        start_dots(s, own, k.tile);
        await_products<0>(s);
        k.release();
        rows.weigh(s, 0);
        weights.round(s);
        await_keys(1);
    }
#pragma unroll 1
    for (int step = 1; step < steps; step++) {
        const Slot k(shared, step, KEYS), v(shared, step - 1, VALUES);
        Sums<STEP> s;
        await_turn(team);
        sums.pin();
        start_dots(s, own, k.tile);
        v.await();
        start_mix(sums, weights, v.tile);
        if (team == 0 || step + 1 < steps) pass_turn(team);
        await_products<1>(s);
        k.release();
        rows.weigh(s, step);
        s.pin();
        // This loop also keeps the assembler from waiting for the sums before it takes the exponentials.
        await_keys(step + 1);
        await_products<0>(sums);
        v.release();
        rows.softmax.rescale(sums);
        weights.round(s);
    }
    const Slot v(shared, steps - 1, VALUES);
    v.await();
    sums.pin();
    start_mix(sums, weights, v.tile);
    await_products<0>(sums);
}

extern "C" __global__ void __launch_bounds__((TEAMS + 1) * TEAM, 1)
cache_wgmma(CACHE_PARAMETERS, RESULT_PARAMETERS, const T* queries, Schedule schedule, const __grid_constant__ TensorMap query_map,
            const __grid_constant__ TensorMap key_map, const __grid_constant__ TensorMap value_map) {
    static_assert(TEAMS == 2, "the teams take turns");
    extern __shared__ __align__(1024) u8 memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    if (threadIdx.x == 0) {
#pragma unroll
        for (int i = 0; i < 2 * STAGES; i++) {
            barrier_init(shared_address(&shared.full[i / 2][i % 2]), 1);
            barrier_init(shared_address(&shared.empty[i / 2][i % 2]), TEAMS * TEAM / 32);
        }
        barrier_init(shared_address(&shared.queries_full), 1), barrier_init(shared_address(&shared.edge_full), 1);
        publish();
        asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1]; prefetch.tensormap [%2];" ::"l"(&query_map), "l"(&key_map), "l"(&value_map));
    }
    __syncthreads();
    await_earlier_kernels();

    const Cache cache = {CACHE_ARGUMENTS};
    const PromptJob job(cache, schedule, blockIdx.x);
    if (job.is_idle()) return;
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), team = warp / 4;
    if (team == TEAMS) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (warp % 4 == 0 && job.steps > 0) produce(shared, cache, job, query_map, key_map, value_map);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        WarpRows rows(cache, job, warp);
        Sums<DIM> sums = {};
        if (job.steps > 0) consume(shared, rows, sums, team, job.steps);
        rows.finish({RESULT_ARGUMENTS, p, job.split, job.splits}, queries, sums);
    }
}
