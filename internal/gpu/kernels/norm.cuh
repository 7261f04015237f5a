// What the passes of LayerNorm and RMSNorm share.
//
// A group of threads holds a row in registers, and reads it once. A longer row
// is cut into pieces, whose moments are measured and merged beforehand.

#include "index.cuh"
#include "row.cuh"

// A Shape is mirrored by normShape.
struct Shape {
    Extent pieces;
    i64 rows, length;
    int lanes, rms, wide_weights, unused;
};

// Moments describe a row or a piece, where d is x less the mean, and g is dy times the weight.
struct Moments {
    Real mean;      // less the pivot
    Real squares;   // Σ d²
    Real sum, dot;  // Σ g and Σ g·d
};

// A Piece is one thread's part of a row.
struct Piece {
    Row row;
    i64 chunk, count;
    int room;

    INLINE Piece(const Shape& s, i64 turn, i64 index) : row(turn, s.rows, s.length, s.lanes) {
        const i64 first = index * row.chunk_step();
        chunk = first + row.first_chunk();
        count = min(s.length - first, i64(row.chunk_step()));
        room = row.length ? count - row.first_chunk() : 0;
    }

    INLINE bool has(int i) const { return row.offset(i / VEC * VEC) < room; }
    INLINE Chunk read(const T* rows) const { return row.read(rows, chunk, 0); }

    template <class W> INLINE void read_vector(Chunk& values, const W* vector) const {
#pragma unroll
        for (int v = 0; v < HELD; v++) {
            if (has(v * VEC)) values.vectors[v] = convert_all<Real>(load<VEC>(vector + chunk + row.offset(v * VEC)));
        }
    }

    // parameter reads the weight or the bias, which may be null.
    INLINE Chunk parameter(const Shape& s, const void* vector, Real absent) const {
        Chunk values;
#pragma unroll
        for (int i = 0; i < Chunk::SIZE; i++) values[i] = absent;
        if (!vector) return values;
        if (is_half<T> && s.wide_weights) read_vector(values, static_cast<const Real*>(vector));
        else read_vector(values, static_cast<const T*>(vector));
        return values;
    }

    // deviations reads x less its mean, which it leaves in m, unless m is merged and has it already.
    // The row's first value, the pivot, is taken off first, so that a large mean costs no precision.
    INLINE Chunk deviations(const Shape& s, const T* x, Moments& m, bool merged) const {
        Chunk d = read(x);
        if (s.rms) return d;
        const Real pivot = row.length ? widen(x[row.start]) : 0;
        Real sum = 0;
#pragma unroll
        for (int i = 0; i < Chunk::SIZE; i++) sum += d[i] = has(i) ? d[i] - pivot : 0;
        if (!merged) m.mean = group_sum(sum, s.lanes) / int(count);
#pragma unroll
        for (int i = 0; i < Chunk::SIZE; i++) d[i] -= has(i) ? m.mean : 0;
        return d;
    }

    INLINE Moments known(const Moments* merged) const { return merged && row.length ? merged[row.index] : Moments{}; }
};

// measure completes the moments.
INLINE void measure(const Shape& s, Moments& m, Chunk& d, Chunk& dy, Chunk& weight) {
    Vec<Real, 4> sums = {};
#pragma unroll
    for (int i = 0; i < Chunk::SIZE; i++) {
        const Real g = dy[i] * weight[i];
        sums[0] += d[i] * d[i], sums[1] += g, sums[2] += g * d[i];
    }
    sums = group_sum(sums, s.lanes);
    m.squares = sums[0], m.sum = sums[1], m.dot = sums[2];
}

INLINE Real inverse_deviation(const Shape& s, const Moments& m, Real epsilon) { return rsqrt(m.squares / Real(s.length) + epsilon); }
