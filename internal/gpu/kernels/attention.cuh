// What every attention kernel shares.
//
// A block owns some tokens of one head, and walks over the tokens that they
// meet. Forward, and for dq, it owns queries; for dk and dv it owns keys. The
// scores are made again in each, so that no two blocks add to one element.

struct Strides {
    i64 batch, head, token;
    INLINE i64 at(int b, int h, int t) const { return b * batch + h * head + t * token; }
};

// A Problem is mirrored by attentionProblem.
struct Problem {
    Strides q, k, v, out, dout, dq, dk, dv, mask;
    i64 mask_key;
    int heads, group, queries, keys, dim, value_dim;
    int diagonal;     // query i sees the keys up to i + diagonal
    int note_stride;  // between the lists of notes that the kernel for dq leaves to that for dk and dv
    int plain;        // follow the formula literally, and hide nothing

    // keys_seen counts the keys that the queries before end see.
    INLINE int keys_seen(int end) const { return max(min(min(end, queries) + diagonal, keys), 0); }
    // first_reader is the first query that sees a key.
    INLINE int first_reader(int key) const { return max(key - diagonal, 0); }
    // list numbers the query heads of all batches.
    INLINE i64 list(int batch, int head) const { return i64(batch) * heads + head; }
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
