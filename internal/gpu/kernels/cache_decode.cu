// Attention over the cache for one new token in each sequence, in one launch.
//
// A block has up to 8 heads that share a key head, and one split of the keys. The pieces of the keys are dealt out to
// the warps of all the splits in use. Each warp has its own running softmax, and one tile each for keys and values:
// one is copied while the other is in use. The block merges its warps. Then, if CLUSTERED, the splits of a cluster merge
// through each other's shared memory, and otherwise cache_merge follows.
//
// The grid is splits by bands of heads by sequences.

#include "cache_band.cuh"
#include "cache_parts.cuh"
#include "cache_pieces.cuh"
#include "cache_prepare.cuh"

constexpr int ROUNDS = (BAND + 2 + WARPS - 1) / WARPS;  // of preparing the new heads

// A Decoding is mirrored by decodeSchedule.
struct Decoding {
    Divisor bands;
    int band_heads;
};

// Shared memory holds this, then the prepared key, value and queries, and then the parcels that the block receives.
struct alignas(16) Shared {
    union {
        Line tiles[2][PIECE];
        float sums[BAND][DIM + 4];
    } of_warp[WARPS];
    Note notes[WARPS][BAND];
    u64 arrived;
};

extern __shared__ __align__(16) u8 memory[];

// A Share is what a warp has to do for a sequence.
struct Share {
    Sequence given;
    Pieces pieces;
    int splits;

    // The new token is seen but not read, as it comes from shared memory.
    INLINE Share(const Cache& cache, int key_head, int warp) : given(cache.read_sequence(blockIdx.z)) {
        const Sequence s = cache.usable(given);
        const int first_seen = cache.p.first_seen(s.length), first = first_seen / PIECE, all = s.count ? s.length / PIECE + 1 - first : 0;
        // One split needs no merging. If there must be more, small ones are quickest, as they share the work of merging.
        splits = all <= WARPS ? 1 : min((2 * all + WARPS - 1) / WARPS, cache.p.splits);
        const u32 warps = splits * WARPS, own = warp * splits + blockIdx.x;
        const int count = blockIdx.x < splits ? (all + warps - 1 - own) / warps : 0;
        pieces = {int(blockIdx.z), key_head, int(first + own) * PIECE, int(warps) * PIECE, count, first_seen, s.count ? s.length + 1 : 0, s.length};
        pieces.look_up(cache, 0);
    }

    // prefetch brings the lane's piece into L2.
    INLINE void prefetch(const Cache& cache) const {
#if __CUDA_ARCH__ >= 900
        if (pieces.offset < 0) return;
        const u32 bytes = PIECE * cache.p.width() * sizeof(T);
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %2; cp.async.bulk.prefetch.L2.global [%1], %2;"
                     ::"l"(cache.keys + pieces.offset), "l"(cache.values + pieces.offset), "r"(bytes) : "memory");
#endif
    }
};

// pin makes the compiler compute a value before this point.
template <class V> INLINE void pin(V*& pointer) {
    asm volatile("" : "+l"(pointer));
    __builtin_assume(__isGlobal(pointer));
}
INLINE void pin(u32& word) { asm volatile("" : "+r"(word)); }

extern "C" __global__ void __launch_bounds__(32 * WARPS, DIM < 256 ? 16 / WARPS : 2)
cache_decode(CACHE_PARAMETERS, TOKEN_PARAMETERS, RESULT_PARAMETERS, const __grid_constant__ Decoding d) {
    const Cache cache = {CACHE_ARGUMENTS};
    const NewTokens in = {TOKEN_ARGUMENTS};
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    Line* prepared = reinterpret_cast<Line*>(&shared + 1);
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    u32 key_head = blockIdx.y;
    const int top = d.bands.split(key_head) * d.band_heads, heads = min(d.band_heads, p.group.value - top), first_head = key_head * p.group.value + top;
#if CLUSTERED
    if (threadIdx.x == 0) barrier_init(shared_address(&shared.arrived), 1);
    if (p.splits > 1) cluster_start();
#endif

    // The kernel before may still change the lengths and the table, so this share is a guess. It is checked
    // while its first copies are under way, which saves two trips to memory whenever it was right.
    Share share(cache, key_head, warp);
    Pieces& pieces = share.pieces;
    if (lane() == 0) share.prefetch(cache);
    if (NORMED && threadIdx.x * 8 < p.width()) {
        asm volatile("prefetch.global.L2 [%0]; prefetch.global.L2 [%1];" ::"l"(query_norm + threadIdx.x * 8), "l"(key_norm + threadIdx.x * 8));
    }
    const int* entry = pieces.is_seen(lane()) ? cache.entry(blockIdx.z, pieces.position(lane())) : nullptr;
    const bool checks_count = counts && lane() % 2;
    const int *size_at = (checks_count ? counts : lengths) + blockIdx.z, guessed_size = checks_count ? share.given.count : share.given.length;

    // The new heads are the key, the value and then the queries.
    Preparer preparer(p, in, blockIdx.z);
    Head new_heads[ROUNDS];
#pragma unroll
    for (int round = 0, i = warp; round < ROUNDS; round++, i += WARPS) {
        new_heads[round] = preparer.find(i == 0 ? KEY : i == 1 ? VALUE : QUERY, i < 2 ? key_head : first_head + i - 2);
        pin(new_heads[round].from);
    }
#pragma unroll
    for (int i = 0; i < 2 * LANE_PAIRS; i++) pin(preparer.feature[i / 2][i % 2]);
    pin(preparer.cosines), pin(preparer.sines), pin(pieces.rows);
    await_earlier_kernels();

    preparer.read_angles();
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
        if (warp + round * WARPS < heads + 2) preparer.read(new_heads[round]);
    }
    const int size = read_past_l1(size_at), page = entry ? read_past_l1(entry) : 0;
    auto& tiles = shared.of_warp[warp].tiles;
    auto fetch = [&](int piece, int which) {
        if (piece < pieces.count) {
            pieces.fetch(p, which ? values : keys, piece, [&](u32 row, u32 chunk) { return shared_address(tiles[which][row].at) + 16 * chunk; });
        }
        commit_copies();
    };
    __syncwarp();  // This keeps the small reads ahead of the copies.
    fetch(0, 0), fetch(0, 1);
#pragma unroll
    for (int round = 0, i = warp; round < ROUNDS; round++, i += WARPS) {
        if (i < heads + 2) preparer.prepare(new_heads[round], [&](u32 feature, float x) { prepared[i].at[feature] = convert<T>(x); });
    }
    // The shuffles change nothing, but keep the assembler from waiting for these reads before it starts the copies.
    const bool changed = (__shfl_sync(~0u, size, lane()) != guessed_size) | (__shfl_sync(~0u, page, lane()) != pieces.page);
    if (__builtin_expect(__any_sync(~0u, changed), 0)) {
        await_copies<0>();
        share = Share(cache, key_head, warp);
        fetch(0, 0), fetch(0, 1);
    }
    if (blockIdx.x >= share.splits) return;
    if (__builtin_expect(!cache.is_valid(share.given) || !cache.has_page(pieces.page), 0)) cache.check(share.given), cache.check_page(pieces.page);
    __syncthreads();

    Band band(prepared + 2, heads);
#pragma unroll 1
    for (int piece = 0; piece < pieces.count; piece++) {
        const int newest = pieces.end_read - pieces.position(piece);
        // arrive waits for a tile. If the new token belongs in it, that goes to the tile and to the cache.
        auto arrive = [&](int which) {
            await_copies<1>();
            __syncwarp();
            if (newest >= PIECE) return;
            const i64 offset = __shfl_sync(~0u, pieces.offset, piece);
            if (8 * lane() < p.width()) {
                const uint4 chunk = reinterpret_cast<const uint4*>(prepared[which].at)[lane()];
                reinterpret_cast<uint4*>(tiles[which][newest].at)[lane()] = chunk;
                if (top == 0 && offset >= 0) __stcg(reinterpret_cast<uint4*>((which ? values : keys) + offset + newest * p.width()) + lane(), chunk);
            }
            __syncwarp();
        };
        float scores[4];
        arrive(0);
        band.score(p, scores, tiles[0]);
        __syncwarp();
        if (piece + 1 < pieces.count) pieces.reach(cache, piece + 1);
        fetch(piece + 1, 0);
        band.weigh(scores, rows_between(pieces.first_seen - pieces.position(piece), newest + 1), piece == 0);
        arrive(1);
        band.mix(tiles[1]);
        __syncwarp();
        fetch(piece + 1, 1);
    }
    band.leave(shared.notes[warp], shared.of_warp[warp].sums);
    __syncthreads();

    const Results results = {RESULT_ARGUMENTS, p, int(blockIdx.x), CLUSTERED ? 1 : share.splits};
    const i64 first_row = i64(blockIdx.z) * p.heads + first_head;
#if CLUSTERED
    const Exchange post(reinterpret_cast<Parcel*>(prepared + 2 + d.band_heads), &shared.arrived, share.splits);
#endif
#pragma unroll 1
    for (u32 i = 4 * threadIdx.x; i < heads * DIM; i += 4 * 32 * WARPS) {
        const int head = i / DIM, feature = i % DIM;
        const Part part = merge<WARPS>([&](int w) { return Part{load<4>(shared.of_warp[w].sums[head] + feature), shared.notes[w][head]}; });
#if CLUSTERED
        if (share.splits > 1) {
            post.send(head, feature, part);
            continue;
        }
#else
        if (feature == 0) results.write_note(first_row + head, part.note, false);
#endif
        write_part(results, first_row + head, feature, part, pieces.end_seen == 0);
    }
#if CLUSTERED
    if (share.splits > 1) post.receive(results, first_row, heads);
#endif
}
