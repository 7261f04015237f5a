// A warp's attention for the heads of one token that share a key head, on tensor cores.

#include "cache_score.cuh"

constexpr int BAND = 8;

// A Line is a head in shared memory. The padding keeps ldmatrix's rows in different banks.
struct alignas(16) Line { T at[DIM + 8]; };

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
