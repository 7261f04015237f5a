// Sorting and top-k, as op.Sort defines them. An entry is an element's key with its position, so no two are
// equal, and any order of comparisons gives the stable result. A run is a sorted list of entries, which
// is filled up with padding. Each kernel writes runs to `to`, or the results if that is null.

#include "index.cuh"

constexpr int TILE = 2048, THREADS = 512, MERGE_ITEMS = 8;

#if WIDE
struct alignas(16) Entry {
    u64 key, position;

    static INLINE Entry of(u64 key, u64 position) { return {key, position}; }
    INLINE i64 index() const { return position; }
    INLINE bool operator<(const Entry& b) const { return key < b.key || key == b.key && position < b.position; }
};
#else
struct Entry {
    u64 both;

    static INLINE Entry of(u64 key, u64 position) { return {key << 32 | position}; }
    INLINE i64 index() const { return u32(both); }
    INLINE bool operator<(const Entry& b) const { return both < b.both; }
};
#endif

// padding comes after every real entry.
INLINE Entry padding() { return Entry::of(~0ull, ~0ull); }

// Rows describes the problem; see sortRows. Elements are handled as bits, so one kernel serves many types.
struct Rows {
    u64 sign, infinity, flip;
    i64 rows, length, count, element_bytes;

    INLINE u64 read(const void* x, i64 at) const {
        if (element_bytes == 4) return static_cast<const u32*>(x)[at];
        if (element_bytes == 2) return static_cast<const u16*>(x)[at];
        return element_bytes == 1 ? static_cast<const u8*>(x)[at] : static_cast<const u64*>(x)[at];
    }

    // key is op.SortCode.Key.
    INLINE u64 key(u64 bits) const {
        if (infinity == 0) return bits ^ sign ^ flip;
        u64 magnitude = bits & ~sign;
        return (magnitude > infinity ? 2 * sign - 1 : bits == magnitude ? sign + magnitude : sign - magnitude) ^ flip;
    }

    INLINE void write_result(const void* x, void* values, i64* indices, i64 row, i64 rank, Entry e) const {
        u64 bits = read(x, row * length + e.index());
        i64 at = row * count + rank;
        indices[at] = e.index();
        if (element_bytes == 4) static_cast<u32*>(values)[at] = bits;
        else if (element_bytes == 2) static_cast<u16*>(values)[at] = bits;
        else if (element_bytes == 1) static_cast<u8*>(values)[at] = bits;
        else static_cast<u64*>(values)[at] = bits;
    }
};

INLINE void order(Entry& low, Entry& high) {
    Entry a = low, b = high;
    if (b < a) low = b, high = a;
}

// sort_pieces cuts rows of `length` entries, from `from` or else from x, into pieces of 2^piece_bits, and makes a
// run of each. It is a bitonic network that drops all but the first 2^kept_bits entries at each merge.
KERNEL(THREADS) sort_pieces(const void* x, void* values, i64* indices, const Entry* from, Entry* to, Rows r, Extent runs, int run_length,
                            i64 length, int piece_bits, int kept_bits) {
    __shared__ Entry tile[TILE];
    i64 first_piece = i64(blockIdx.x) * (TILE >> piece_bits);
#pragma unroll
    for (int i = threadIdx.x; i < TILE; i += THREADS) {
        i64 row = first_piece + (i >> piece_bits), at = (runs.split(row) << piece_bits) + (i & ((1 << piece_bits) - 1));
        if (row >= r.rows || at >= length) tile[i] = padding();
        else tile[i] = from ? from[row * length + at] : Entry::of(r.key(r.read(x, row * length + at)), at);
    }
    __syncthreads();
    for (int level = 1; level <= piece_bits; level++) {
        // Each span of 2^level entries has a sorted list at the start of each half.
        int spans = TILE >> level, list_bits = min(level - 1, kept_bits), list = 1 << list_bits;
        for (int t = threadIdx.x; t < spans << list_bits; t += THREADS) {
            int start = t >> list_bits << level, i = t & (list - 1);
            order(tile[start + i], tile[start + (1 << (level - 1)) + list - 1 - i]);
        }
        __syncthreads();
        int pair_bits = min(level, kept_bits) - 1;
        for (int stride = list / 2; stride > 0; stride /= 2) {
            for (int t = threadIdx.x; t < spans << pair_bits; t += THREADS) {
                int pair = t & ((1 << pair_bits) - 1), low = (t >> pair_bits << level) + 2 * pair - (pair & (stride - 1));
                order(tile[low], tile[low + stride]);
            }
            __syncthreads();
        }
    }
    for (int t = threadIdx.x; t < TILE >> piece_bits << kept_bits; t += THREADS) {
        int rank = t & ((1 << kept_bits) - 1);
        i64 piece = first_piece + (t >> kept_bits);
        if (rank >= run_length || piece >= r.rows * runs.size) continue;
        Entry e = tile[(t >> kept_bits << piece_bits) + rank];
        if (to) to[piece * run_length + rank] = e;
        else r.write_result(x, values, indices, piece, rank, e);
    }
}

// sort_merge makes one run of each two. A thread bisects to find where its share of the result starts in both.
KERNEL(256) sort_merge(const void* x, void* values, i64* indices, const Entry* from, Entry* to, Rows r, Extent runs, i64 run_length,
                       i64 old_runs, i64 old_length, Extent shares) {
    i64 row = thread_index(), first = shares.split(row) * MERGE_ITEMS, run = runs.split(row);
    if (row >= r.rows) return;
    const Entry *a = from + (row * old_runs + 2 * run) * old_length, *b = a + old_length;
    i64 b_length = 2 * run + 1 < old_runs ? old_length : 0, high = min(first, old_length), i = min(max(first - b_length, 0ll), high);
    while (i < high) {
        i64 middle = (i + high) / 2;
        if (b[first - 1 - middle] < a[middle]) high = middle;
        else i = middle + 1;
    }
    i64 j = first - i;
    Entry next_a = i < old_length ? a[i] : padding(), next_b = j < b_length ? b[j] : padding();
    for (i64 rank = first; rank < min(first + MERGE_ITEMS, run_length); rank++) {
        Entry e = next_a;
        if (next_b < next_a) e = next_b, next_b = ++j < b_length ? b[j] : padding();
        else next_a = ++i < old_length ? a[i] : padding();
        if (to) to[(row * runs.size + run) * run_length + rank] = e;
        else r.write_result(x, values, indices, row, rank, e);
    }
}
