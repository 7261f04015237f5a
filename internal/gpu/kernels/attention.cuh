// What every attention kernel shares.
//
// A block owns some tokens of one head, and walks over the tokens that they
// meet. Forward, and for dq, it owns queries; for dk and dv it owns keys. The
// scores are made again in each, so that no two blocks add to one element.

#include "philox.cuh"

struct Strides {
    i64 batch, head, token;
    INLINE i64 at(int b, int h, int t) const { return b * batch + h * head + t * token; }
};

// A Problem is mirrored by attentionProblem.
struct Problem {
    Strides q, k, v, out, dout, dq, dk, dv, mask, bias;
    i64 mask_key, bias_key;
    int heads, group, queries, keys, dim, value_dim;
    int diagonal;     // query i sees the keys up to i + diagonal
    int note_stride;  // between the lists of notes that the kernel for dq leaves to that for dk and dv
    int plain;        // follow the formula literally, and hide nothing
    int guarded;      // replace a plain softmax's weights of NaN by zeros

    // keys_seen counts the keys that the queries before end see.
    INLINE int keys_seen(int end) const { return max(min(min(end, queries) + diagonal, keys), 0); }
    // first_reader is the first query that sees a key.
    INLINE int first_reader(int key) const { return max(key - diagonal, 0); }
    // list numbers the query heads of all batches.
    INLINE i64 list(int batch, int head) const { return i64(batch) * heads + head; }
    // row numbers the queries of all heads.
    INLINE i64 row(int batch, int head, int query) const { return list(batch, head) * queries + query; }
};

// A Schedule is mirrored by attentionSchedule. Heads run in sections that fit
// in L2. In a section, the tiles with the most work under a causal mask go first.
struct Schedule {
    Divisor section_blocks, section, last_section, heads;
    u32 last, tiles;
};

// A Job is what a block owns.
struct Job {
    int batch, head, tile;

    INLINE Job(const Schedule& s, bool last_tile_first) {
        u32 section = blockIdx.x, rank = s.section_blocks.split(section);
        u32 owner = section * s.section.value + (section == s.last ? s.last_section : s.section).split(rank);
        head = s.heads.split(owner);
        batch = owner;
        tile = last_tile_first ? s.tiles - 1 - rank : rank;
    }
};

// bias_of is what an element of a mask adds to a score.
template <class M> INLINE Wide<T> bias_of(M element) {
    if constexpr (same_type<M, u8>) return element ? 0 : -INFINITY;
    else return widen(element);
}

// Every kernel that makes scores has these parameters after its scale.
#define DROPOUT_PARAMETERS const State* state, float drop_share, Wide<T> kept_factor
#define DROPOUT_ARGUMENTS state, drop_share, kept_factor

// A Dropout draws the random number of any pair of a query and a key. Without DROPOUT it keeps all.
struct Dropout {
    State state = {};
    u32 least_kept = 0;  // of the numbers' 24 bits
    Wide<T> factor = 1;

    INLINE Dropout(const State* from, float drop_share, Wide<T> kept_factor) {
        if constexpr (DROPOUT) state = *from, least_kept = ceilf(drop_share * 0x1p24f), factor = kept_factor;
    }

    // kept_four has a bit for each of the pairs from 4 * group on.
    INLINE u32 kept_four(u64 group) const {
        const Vec<u32, 4> words = philox(state.seed, state.counter + group);
        u32 bits = 0;
#pragma unroll
        for (int i = 0; i < 4; i++) bits |= u32(words[i] >> 8 >= least_kept) << i;
        return bits;
    }

    // kept has a bit for each of COUNT keys of a row, up to 32, and no others.
    template <int COUNT> INLINE u32 kept(const Problem& p, i64 row, int first_key) const {
        const u64 first = row * p.keys + first_key;
        u64 bits = 0;
#pragma unroll 4
        for (int i = 0; i < COUNT; i += 4) bits |= u64(kept_four((first + i) / 4)) << i;
        if (first % 4 != 0) bits |= u64(kept_four((first + COUNT) / 4)) << COUNT;
        return bits >> first % 4 & (1ull << COUNT) - 1;
    }

    // factor_of is what one pair's weight is multiplied by.
    INLINE Wide<T> factor_of(const Problem& p, i64 row, int key) const {
        if constexpr (!DROPOUT) return 1;
        const u64 pair = row * p.keys + key;
        return kept_four(pair / 4) >> pair % 4 & 1 ? factor : 0;
    }
};

// A Totals is where a forward pass leaves each query's lse, and its correction. Either may be null.
struct Totals {
    Wide<T> *lse, *correction;

    // write takes the sum of exp(score - base).
    INLINE void write(i64 row, Wide<T> base, Wide<T> total) const {
        if (!lse) return;
        const Wide<T> rounded = lse[row] = base + log(total);
        if (correction) correction[row] = total == 0 ? 1 : exp(rounded - base) / total;
    }
};
