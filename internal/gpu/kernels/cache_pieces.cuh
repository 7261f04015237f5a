// How a warp copies keys and values to shared memory, in pieces of 16 positions that each lie in one page.

#include "attention_mma.cuh"
#include "cache.cuh"

constexpr int PIECE = 16;

// rows_between has a bit for each of a piece's rows from first to end.
INLINE u32 rows_between(int first, int end) { return (1 << min(max(end, 0), PIECE)) - 1 & -1 << min(max(first, 0), PIECE); }

// copy_piece starts the copy of the heads that have a bit in rows, and fills the others with zeros.
// address gives the place of a row's chunk of 8 features.
template <class Address> INLINE void copy_piece(const Problem& p, const T* from, u32 rows, Address address) {
    constexpr int CHUNKS = DIM / 8, APART = 32 / CHUNKS;
    const u32 chunk = lane() % CHUNKS, row = lane() / CHUNKS;
    from += row * p.width() + 8 * chunk;
    rows = p.has_feature(8 * chunk) ? rows >> row : 0;
#pragma unroll
    for (int i = 0; i < PIECE; i += APART) copy_chunk(address(row + i, chunk), from + i * p.width(), rows & 1 << i);
}

// Pieces are those of one warp: count of them, from the position start on, stride apart.
// The lanes look up 32 at a time, and each keeps the page of one.
struct Pieces {
    int sequence, key_head, start, stride, count;
    int first_seen, end_seen;
    int end_read;  // The positions from here on become zeros.
    int page;
    i64 offset;  // -1 for no piece, or a page out of range
    u32 rows;    // those to read

    INLINE int position(int piece) const { return start + piece * stride; }

    INLINE bool is_seen(int piece) const { return piece < count && position(piece) + PIECE > first_seen && position(piece) < end_seen; }

    // read_page gives the page of the lane's piece among the 32 from first on, or 0 if it has none.
    INLINE int read_page(const Cache& cache, int first) const {
        return is_seen(first + lane()) ? cache.read_page(sequence, position(first + lane())) : 0;
    }

    // look_up finds the 32 pieces from first on. It raises no fault.
    INLINE void look_up(const Cache& cache, int first) {
        page = read_page(cache, first);
        offset = is_seen(first + lane()) ? cache.offset(page, key_head, position(first + lane())) : -1;
        rows = offset < 0 ? 0 : rows_between(first_seen - position(first + lane()), end_read - position(first + lane()));
    }

    // reach must be called with each piece in turn, before it is fetched.
    INLINE void reach(const Cache& cache, int piece) {
        if (piece % 32 != 0) return;
        look_up(cache, piece);
        cache.check_page(page);
    }

    // fetch starts the copy of a piece of the keys or the values.
    template <class Address> INLINE void fetch(const Problem& p, const T* from, int piece, Address address) const {
        copy_piece(p, from + __shfl_sync(~0u, offset, piece), __shfl_sync(~0u, rows, piece), address);
    }
};
