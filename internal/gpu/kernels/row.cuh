// Rows that a group of threads shares, for softmax and cross-entropy.

#include "group.cuh"

typedef Wide<T> Real;

// A Chunk is what a thread holds of a row at one time: HELD vectors.
struct Chunk {
    Vec<Real, VEC> vectors[HELD];

    static constexpr int SIZE = HELD * VEC;
    INLINE Real& operator[](int i) { return vectors[i / VEC][i % VEC]; }
};

// A Row is one thread's view of a row. A row past the last has no elements, so
// that its threads can still join the block's folds.
struct Row {
    i64 index, start, length;
    int lanes, lane;

    // The block takes the turn-th set of rows. Lanes is a power of two.
    INLINE Row(i64 turn, i64 rows, i64 row_length, int lanes) : lanes(lanes), lane(threadIdx.x & (lanes - 1)) {
        index = (turn * blockDim.x + threadIdx.x) >> (__ffs(lanes) - 1);
        start = index * row_length;
        length = index < rows ? row_length : 0;
    }

    // A chunk is named by the position of its first element.
    INLINE i64 first_chunk() const { return lane * VEC; }
    INLINE int chunk_step() const { return lanes * Chunk::SIZE; }
    INLINE int offset(int i) const { return i / VEC * lanes * VEC + i % VEC; }

    INLINE Chunk read(const T* rows, i64 chunk, Real padding) const {
        const T* from = rows + start + chunk;
        int room = min(length - chunk, i64(chunk_step()));
        Vec<T, VEC> stored[HELD];
#pragma unroll
        for (int v = 0; v < HELD; v++) stored[v] = load_if<VEC>(offset(v * VEC) < room, from + offset(v * VEC));
        Chunk values;
#pragma unroll
        for (int i = 0; i < Chunk::SIZE; i++) values[i] = offset(i / VEC * VEC) < room ? widen(stored[i / VEC][i % VEC]) : padding;
        return values;
    }

    INLINE void write(T* rows, i64 chunk, const Chunk& values) const {
        T* to = rows + start + chunk;
        int room = min(length - chunk, i64(chunk_step()));
#pragma unroll
        for (int v = 0; v < HELD; v++) {
            if (offset(v * VEC) < room) store(to + offset(v * VEC), convert_all<T>(values.vectors[v]));
        }
    }
};

// An Exponentials is a row's largest value, and the sum of exp(x - largest). It
// ends holding the thread's last chunk, so a row that fits in registers is read once.
struct Exponentials {
    Real largest = -INFINITY, sum;
    Chunk held;
    i64 last = -1;

    // With less_one, which must be a constant, sum leaves out the 1 of the largest value, and so keeps the digits of a small rest.
    INLINE Exponentials(const Row& row, const T* x, bool less_one = false) {
        // Until a value is above -Inf, nothing is subtracted: that would give NaN.
        auto shift = [](Real largest) { return largest == -INFINITY ? 0 : largest; };
        double total = 0;
        Real peaks = 0;  // With less_one, the values that equal the largest are counted here, and are not in total.
        for (i64 chunk = row.first_chunk(); chunk < row.length; chunk += row.chunk_step()) {
            held = row.read(x, last = chunk, -INFINITY);
            Real before = largest, part = 0;
#pragma unroll
            for (int i = 0; i < Chunk::SIZE; i++) largest = fmax(largest, held[i]);
            if (less_one && largest != before) total += peaks, peaks = 0;
#pragma unroll
            for (int i = 0; i < Chunk::SIZE; i++) {
                Real shifted = held[i] - shift(largest);
                bool counted = less_one && shifted == 0;
                part += counted ? 0 : exp(shifted);
                peaks += counted ? 1 : 0;
            }
            total = total * exp(before - shift(largest)) + part;
        }
        Real own = largest;
        largest = group_max(largest, row.lanes);
        if (less_one && own != largest) total += peaks, peaks = 0;
        Real share = Real(total) * exp(own - shift(largest));
        if (less_one) {
            Vec<Real, 2> both;
            both[0] = share, both[1] = peaks;
            both = group_sum(both, row.lanes);
            sum = both[0] + (both[1] - 1);
        } else {
            sum = group_sum(share, row.lanes);
        }
    }

    // map writes f(value, position) for each of the thread's elements.
    template <class F> INLINE void map(const Row& row, const T* x, T* y, F f) {
        for (i64 chunk = last; chunk >= 0; chunk -= row.chunk_step()) {
            if (chunk != last) held = row.read(x, chunk, 0);
#pragma unroll
            for (int i = 0; i < Chunk::SIZE; i++) held[i] = f(held[i], chunk + row.offset(i));
            row.write(y, chunk, held);
        }
    }
};
