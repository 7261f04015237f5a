// Attention over the cache for one new token in each sequence, in one launch.
//
// A block has up to 8 heads that share a key head, and one split of the keys. The pieces of the keys are dealt out to
// the warps of all the splits in use. Each warp has its own ring of stages, and its own running softmax. The block
// merges its warps. Then, if CLUSTERED, the splits of a cluster merge through each other's shared memory, and otherwise
// cache_merge follows.
//
// The grid is splits by bands of heads by sequences.

#include "cache_pieces.cuh"
#include "cache_prepare.cuh"
#include "cache_score.cuh"

constexpr int BAND = 8, MOST_CLUSTER = 16;
constexpr int ROUNDS = (BAND + 2 + WARPS - 1) / WARPS;  // of preparing the new heads

// A Decoding is mirrored by decodeSchedule.
struct Decoding {
    Divisor bands;
    Divisor split_pieces;  // the pieces that make one more split worth its cost
    int band_heads;
    int early_pieces;  // those that each warp brings into L2 while the kernel before still runs
    int ahead;
};

// A Parcel is one split's sums for 32 features of a head.
struct alignas(16) Parcel {
    float sums[32];
    Note note;
};

// A Line is a head in shared memory. The padding keeps ldmatrix's rows in different banks.
struct alignas(16) Line { T at[DIM + 8]; };

// Shared memory holds this, then the prepared key, value and queries, and then the parcels that the block receives.
struct alignas(16) Shared {
    union {
        Line tiles[STAGES][2][PIECE];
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
    INLINE Share(const Cache& cache, const Decoding& d, int key_head, int warp) : given(cache.read_sequence(blockIdx.z)) {
        const Sequence s = cache.usable(given);
        const int first_seen = cache.p.first_seen(s.length), first = first_seen / PIECE, all = s.count ? s.length / PIECE + 1 - first : 0;
        splits = max(min(int(d.split_pieces.divide(all + d.split_pieces.value - 1)), cache.p.splits), 1);
        const u32 warps = splits * WARPS, own = blockIdx.x * WARPS + warp;
        const int count = own < warps ? (all + warps - 1 - own) / warps : 0;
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

// A Part is the sums of 4 features over some keys.
struct Part {
    Vec<float, 4> sums;
    Note note;
};

// merge joins the COUNT parts that part_of gives.
template <int COUNT, class PartOf> INLINE Part merge(PartOf part_of) {
    Part parts[COUNT], merged = {{}, {-INFINITY, 0}};
#pragma unroll
    for (int i = 0; i < COUNT; i++) parts[i] = part_of(i), merged.note.base = fmax(merged.note.base, parts[i].note.base);
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const float weight = power_of_two(parts[i].note.base - finite_base(merged.note.base));
        merged.note.total += weight * parts[i].note.total;
#pragma unroll
        for (int j = 0; j < 4; j++) merged.sums[j] += weight * parts[i].sums[j];
    }
    return merged;
}

INLINE void write_part(const Results& results, i64 row, int feature, const Part& part, bool is_padding) {
    results.write(row, part.note, is_padding, [&](auto put) { put(feature, part.sums); });
}

// pin makes the compiler compute a value before this point.
template <class V> INLINE void pin(V*& pointer) {
    asm volatile("" : "+l"(pointer));
    __builtin_assume(__isGlobal(pointer));
}
INLINE void pin(u32& word) { asm volatile("" : "+r"(word)); }

INLINE void mma_8(float* sums, const u32* a, const u32* b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32" OPERAND_TYPES ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// A Band is a warp's attention for 8 heads. In the dot products the heads are rows, so a lane has 4 keys of one head.
// That is also the layout of a right operand, so the sums are made transposed, with the heads as their 8 columns.
struct Band {
    u32 queries[DIM / 8];
    float sums[DIM / 16][4] = {};
    Note note = {-INFINITY, 0};
    u32 weights[2];

    // Of each 32 features, rows 0 to 7 of an operand have the first 16, and rows 8 to 15 the others. Spare heads repeat the last.
    INLINE Band(const Line* prepared, int heads) {
        const u32 row = shared_address(prepared[min(lane() % 8, heads - 1)].at + lane() / 8 % 2 * 16 + lane() / 16 * 8);
#pragma unroll
        for (int k = 0; k < DIM; k += 32) load_matrices<false>(queries + k / 8, row + 2 * k);
    }

    // Both products read a tile in squares of 16, of which a lane names this row.
    static INLINE u32 corner(const Line* tile) { return shared_address(tile[lane() % 8 + lane() / 16 * 8].at + lane() / 8 % 2 * 8); }

    // score gives the lane's keys, which are two neighbours in each half of the piece.
    INLINE void score(const Problem& p, float (&scores)[4], const Line* tile) const {
        float dots[2][2][4] = {};
#pragma unroll
        for (int k = 0; k < DIM / 16; k++) {
            u32 b[4];
            load_matrices<false>(b, corner(tile) + 32 * k);
#pragma unroll
            for (int half = 0; half < 2; half++) mma_8(dots[k % 2][half], queries + k / 2 * 4, b + 2 * half);
        }
#pragma unroll
        for (int i = 0; i < 4; i++) scores[i] = score_of(p, dots[0][i / 2][i % 2] + dots[1][i / 2][2 + i % 2]);
    }

    // weigh takes the scores of the keys that have a bit in seen.
    INLINE void weigh(float (&s)[4], u32 seen, bool is_first) {
#pragma unroll
        for (int i = 0; i < 4; i++) s[i] = seen >> own_column() & 1 << (i / 2 * 8 + i % 2) ? s[i] : -INFINITY;
        const float base = next_base(note.base, row_max(fmax(fmax(s[0], s[1]), fmax(s[2], s[3])))), kept = kept_share(note.base, base);
#pragma unroll
        for (int i = 0; i < 4; i++) s[i] = power_of_two(s[i] - finite_base(base));
        note = {base, note.total * kept + ((s[0] + s[1]) + (s[2] + s[3]))};
        weights[0] = pack_halves<T>(s[0], s[1]), weights[1] = pack_halves<T>(s[2], s[3]);
        if (is_first || __all_sync(~0u, kept == 1)) return;
        const float of_column[2] = {__shfl_sync(~0u, kept, 4 * own_column()), __shfl_sync(~0u, kept, 4 * own_column() + 4)};
#pragma unroll
        for (int i = 0; i < DIM / 4; i++) sums[i / 4][i % 4] *= of_column[i % 2];
    }

    INLINE void mix(const Line* tile) {
#pragma unroll
        for (int m = 0; m < DIM / 16; m++) {
            u32 a[4];
            load_matrices<true>(a, corner(tile) + 32 * m);
            mma_8(sums[m], a, weights);
        }
    }

    INLINE void leave(Note* notes, float (*to)[DIM + 4]) const {
        const float total = row_sum(note.total);
#pragma unroll
        for (int i = 0; i < DIM / 4; i++) to[own_column() + i % 2][i / 4 * 16 + own_row(i / 2 % 2)] = sums[i / 4][i % 4];
        if (own_column() == 0) notes[own_row(0)] = {note.base, total};
    }
};

#if CLUSTERED

// in_block gives the address of the same shared memory in a block of the cluster.
INLINE u32 in_block(const void* own, u32 block) {
    u32 address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(own)), "r"(block));
    return address;
}

// An Exchange deals runs of 32 features out to a power of two of the splits, which each get a parcel for it from every split.
struct Exchange {
    Parcel* inbox;
    u64* arrived;
    int splits, shift;

    INLINE Exchange(Parcel* inbox, u64* arrived, int splits) : inbox(inbox), arrived(arrived), splits(splits), shift(31 - __clz(splits)) {}

    INLINE void send(int head, int feature, const Part& part) const {
        const auto& [sums, note] = part;
        const u32 run = head * (DIM / 32) + feature / 32, owner = run & (1 << shift) - 1, barrier = in_block(arrived, owner);
        const Parcel& parcel = inbox[(run >> shift) * splits + blockIdx.x];
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
                     ::"r"(in_block(parcel.sums + feature % 32, owner)), "f"(sums[0]), "f"(sums[1]), "f"(sums[2]), "f"(sums[3]), "r"(barrier) : "memory");
        if (feature % 32 != 0) return;
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];"
                     ::"r"(in_block(&parcel.note, owner)), "f"(note.base), "f"(note.total), "r"(barrier) : "memory");
    }

    // receive waits for the block's parcels, and writes their results. A warp takes a run, and each 8 of its lanes a quarter of the splits.
    INLINE void receive(const Results& results, i64 first_row, int heads) const {
        const int own_runs = blockIdx.x >> shift ? 0 : (heads * (DIM / 32) + (1 << shift) - 1 - int(blockIdx.x)) >> shift;
        if (threadIdx.x / 32 >= own_runs) return;
        if (threadIdx.x == 0) barrier_expect(shared_address(arrived), own_runs * splits * (sizeof(Parcel::sums) + sizeof(Note)));
        barrier_wait(shared_address(arrived), 0);
#pragma unroll 1
        for (int i = threadIdx.x / 32; i < own_runs; i += WARPS) {
            const Parcel* parcels = inbox + i * splits;
            const u32 run = (i << shift) + blockIdx.x;
            Part part = merge<MOST_CLUSTER / 4>([&](int j) {
                const int split = 4 * j + lane() / 8;
                return split < splits ? Part{load<4>(parcels[split].sums + lane() % 8 * 4), parcels[split].note} : Part{{}, {-INFINITY, 0}};
            });
#pragma unroll
            for (int apart = 8; apart < 32; apart *= 2) {
                const Part other = {exchange(part.sums, apart), {exchange(part.note.base, apart), exchange(part.note.total, apart)}};
                part = merge<2>([&](int j) { return j ? other : part; });
            }
            if (lane() < 8) write_part(results, first_row + run / (DIM / 32), run % (DIM / 32) * 32 + 4 * lane(), part, false);
        }
    }
};

#endif

extern "C" __global__ void __launch_bounds__(32 * WARPS, 2)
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
    Share share(cache, d, key_head, warp);
    Pieces& pieces = share.pieces;
    if (!d.ahead && lane() < d.early_pieces) share.prefetch(cache);
#pragma unroll 1
    for (int piece = 0; d.ahead && piece < min(d.early_pieces, pieces.count); piece++) {
        const i64 offset = __shfl_sync(~0u, pieces.offset, piece);
#pragma unroll 1
        for (int at = lane() * d.ahead; offset >= 0 && at < PIECE * p.width(); at += 32 * d.ahead) {
            asm volatile("prefetch.global.L2 [%0]; prefetch.global.L2 [%1];" ::"l"(keys + offset + at), "l"(values + offset + at));
        }
    }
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
    auto fetch = [&](int piece, int stage, int which) {
        if (piece < pieces.count) {
            pieces.fetch(p, which ? values : keys, piece, [&](u32 row, u32 chunk) { return shared_address(tiles[stage][which][row].at) + 16 * chunk; });
        }
        commit_copies();
    };
    auto fill_ring = [&] {
#pragma unroll 1
        for (int stage = 0; stage < STAGES; stage++) fetch(stage, stage, 0), fetch(stage, stage, 1);
    };
    __syncwarp();  // This keeps the small reads ahead of the copies.
    fill_ring();
#pragma unroll
    for (int round = 0, i = warp; round < ROUNDS; round++, i += WARPS) {
        if (i < heads + 2) preparer.prepare(new_heads[round], [&](u32 feature, float x) { prepared[i].at[feature] = convert<T>(x); });
    }
    // The shuffles change nothing, but keep the assembler from waiting for these reads before it starts the copies.
    const bool changed = (__shfl_sync(~0u, size, lane()) != guessed_size) | (__shfl_sync(~0u, page, lane()) != pieces.page);
    if (__builtin_expect(__any_sync(~0u, changed), 0)) {
        await_copies<0>();
        share = Share(cache, d, key_head, warp);
        fill_ring();
    }
    if (blockIdx.x >= share.splits) return;
    if (__builtin_expect(!cache.is_valid(share.given) || !cache.has_page(pieces.page), 0)) cache.check(share.given), cache.check_page(pieces.page);
    __syncthreads();

    Band band(prepared + 2, heads);
#pragma unroll 1
    for (int piece = 0, stage = 0; piece < pieces.count; piece++, stage = stage + 1 < STAGES ? stage + 1 : 0) {
        const int newest = pieces.end_read - pieces.position(piece);
        // arrive waits for a tile. If the new token belongs in it, that goes to the tile and to the cache.
        auto arrive = [&](int which) {
            await_copies<2 * STAGES - 1>();
            __syncwarp();
            if (newest >= PIECE) return;
            const i64 offset = __shfl_sync(~0u, pieces.offset, piece);
            if (8 * lane() < p.width()) {
                const uint4 chunk = reinterpret_cast<const uint4*>(prepared[which].at)[lane()];
                reinterpret_cast<uint4*>(tiles[stage][which][newest].at)[lane()] = chunk;
                if (top == 0 && offset >= 0) __stcg(reinterpret_cast<uint4*>((which ? values : keys) + offset + newest * p.width()) + lane(), chunk);
            }
            __syncwarp();
        };
        float scores[4];
        arrive(0);
        band.score(p, scores, tiles[stage][0]);
        __syncwarp();
        if (piece + STAGES < pieces.count) pieces.reach(cache, piece + STAGES);
        fetch(piece + STAGES, stage, 0);
        band.weigh(scores, rows_between(pieces.first_seen - pieces.position(piece), newest + 1), piece == 0);
        arrive(1);
        band.mix(tiles[stage][1]);
        __syncwarp();
        fetch(piece + STAGES, stage, 1);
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
