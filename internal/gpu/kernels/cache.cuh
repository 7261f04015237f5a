// What the kernels of op.CachedAttention share: the paged cache, and the results of split keys.
//
// X is the type of q, k, v and the result, and T that of the cache. Heads have DIM features or, if PADDED, fewer.
// The queries that share a key head form one list of rows: token by token, and within a token, head by head.

constexpr FaultKind BAD_COUNT = FaultKind(12), BAD_LENGTH = FaultKind(13), BAD_PAGE = FaultKind(14);  // see cacheFaults
constexpr float LOG2_E = 1.44269504089f;

// A Problem is mirrored by cacheProblem.
struct Problem {
    i64 token_strides[3];  // of q, k and v
    i64 table_length;
    Divisor page_length, group, key_heads;
    int sequences, tokens, heads, features, pages;
    int capacity;  // the positions that a row of the table covers
    int window;    // at most the capacity
    int pairs, interleaved;
    int splits;  // the most blocks or warps among which a row's keys are divided
    float scale, soft_cap, epsilon;

    INLINE int width() const { return PADDED ? features : DIM; }

    INLINE bool has_feature(int feature) const { return !PADDED || feature < features; }

    // first_seen is the first key that the token at a position sees.
    INLINE int first_seen(int position) const { return max(position - window + 1, 0); }

    // result_row numbers a row among the heads of all tokens.
    INLINE i64 result_row(int sequence, int key_head, u32 row) const {
        const u32 member = group.split(row);
        return (i64(sequence) * tokens + row) * heads + key_head * group.value + member;
    }

    // query_row numbers a row among the prepared queries, which are [sequences, key heads, rows, width].
    INLINE i64 query_row(int sequence, int key_head, int row) const {
        return (i64(sequence) * key_heads.value + key_head) * tokens * group.value + row;
    }
};

// read_past_l1 reads an index from L2, so that it can be read again after another kernel has changed it.
INLINE int read_past_l1(const int* from) {
    int value;
    asm volatile("ld.relaxed.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
    return value;
}

// A Sequence has length tokens in the cache, and count new ones.
struct Sequence { int length, count; };

// Every kernel that uses the cache has these parameters first.
#define CACHE_PARAMETERS T* keys, T* values, const int* table, const int* lengths, const int* counts, Fault* fault, const __grid_constant__ Problem p
#define CACHE_ARGUMENTS keys, values, table, lengths, counts, fault, p

struct Cache {
    T *keys, *values;
    const int *table, *lengths, *counts;
    Fault* fault;
    const Problem& p;

    INLINE Sequence read_sequence(int sequence) const {
        return {read_past_l1(lengths + sequence), counts ? read_past_l1(counts + sequence) : p.tokens};
    }

    INLINE bool is_valid(Sequence s) const { return s.length >= 0 && u32(s.count) <= p.tokens && s.length <= p.capacity - s.count; }

    // usable treats a sequence that is not valid as one without tokens.
    INLINE Sequence usable(Sequence s) const { return is_valid(s) ? s : Sequence{}; }

    // check raises the fault of a sequence that is not valid.
    INLINE void check(Sequence s) const {
        if (is_valid(s)) return;
        const bool count = u32(s.count) > p.tokens;
        fault->raise(count ? BAD_COUNT : BAD_LENGTH, count ? s.count : s.length, count ? p.tokens : p.capacity);
    }

    INLINE const int* entry(int sequence, int position) const { return table + sequence * p.table_length + p.page_length.divide(position); }

    // read_page gives the page of a position, which may be out of range.
    INLINE int read_page(int sequence, int position) const { return read_past_l1(entry(sequence, position)); }

    INLINE bool has_page(int page) const { return u32(page) < p.pages; }

    INLINE void check_page(int page) const {
        if (!has_page(page)) fault->raise(BAD_PAGE, page, p.pages);
    }

    // offset is where a position's key or value starts, or -1 if the page is out of range.
    INLINE i64 offset(int page, int key_head, u32 position) const {
        const u32 row = p.page_length.split(position);
        return has_page(page) ? ((i64(page) * p.key_heads.value + key_head) * p.page_length.value + row) * p.width() : -1;
    }

    // locate looks a position up, and raises the fault of a page that is out of range.
    INLINE i64 locate(int sequence, int key_head, int position) const {
        const int page = read_page(sequence, position);
        check_page(page);
        return offset(page, key_head, position);
    }
};

// Scores are kept as exponents of 2. A Note describes a row's sums over some keys: each key's
// value was weighted by 2^(score - base), and total is the sum of those weights.
struct alignas(8) Note { float base, total; };

// finite_base is what to subtract from scores. The base is -Inf until a row has seen a key.
INLINE float finite_base(float base) { return base == -INFINITY ? 0 : base; }

template <class E, int N> INLINE void store_as(E* to, const Vec<float, N>& x) { store(to, convert_all<E>(x)); }

#define RESULT_PARAMETERS X* y, float* split_sums, Note* split_notes, int* split_counts
#define RESULT_ARGUMENTS y, split_sums, split_notes, split_counts

// Results takes one split's sums. A row whose keys are not split goes straight to y, and the others wait for cache_merge.
struct Results {
    X* y;
    float* sums;  // [result rows, p.splits, width]
    Note* notes;  // [result rows, p.splits]
    int* counts;  // the splits that each result row has
    const Problem& p;
    int split, splits;

    // write calls emit with a function, which takes a feature and a Vec of the row's sums from there on.
    // The result of a row that is padding is 0.
    template <class Emit> INLINE void write(i64 row, Note note, bool is_padding, Emit emit) const {
        auto emit_to = [&](auto* to, float share) {
            emit([&](int feature, auto x) {
#pragma unroll
                for (int i = 0; i < sizeof(x) / sizeof(float); i++) x[i] = is_padding ? 0 : x[i] * share;
                if (p.has_feature(feature)) store_as(to + feature, x);
            });
        };
        if (splits == 1) emit_to(y + row * p.width(), __fdividef(1, note.total));
        else emit_to(sums + (row * p.splits + split) * p.width(), 1);
    }

    // write_note must be called by one thread for each row.
    INLINE void write_note(i64 row, Note note, bool is_padding) const {
        if (!notes) return;
        notes[row * p.splits + split] = is_padding ? Note{0, 1} : note;
        if (split == 0) counts[row] = splits;
    }
};
