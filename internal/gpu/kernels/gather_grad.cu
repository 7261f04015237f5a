// The gradient of a gather, from sorted entries: each row of data adds up its own, in order.
//
// So that a row with most of the hits does not hold up the rest, aligned runs of
// FAN entries with one key are summed beforehand, then runs of FAN such runs, and
// so on. A row takes the largest runs that it covers.

#include "gather_entry.cuh"
#include "index.cuh"

constexpr int THREADS = 256;

typedef Wide<T> Sum;

// A Shape places data, [outer, rows, block], and the gradient, [outer, entries, block].
// The sums of runs are [outer, runs, block], one level after another.
struct Shape {
    Extent lanes;  // threads along a block
    i64 outer, rows, entries, runs, block;
    // A thread takes REPEAT vectors, which are these steps apart. One of the two is 0.
    i64 outer_step, column_step;
    i64 levels;
};

// Sums are one thread's vectors, for one row or run.
struct Sums {
    i64 outer, column, item;
    int count = 0;
    Vec<Sum, VEC> at[REPEAT] = {};

    INLINE Sums(const Shape& s, Extent items) : outer(thread_index()) {
        column = s.lanes.split(outer) * VEC;
        item = items.split(outer);
        outer *= s.outer_step ? REPEAT : 1;
#pragma unroll
        for (int r = 0; r < REPEAT; r++) count += outer + r * s.outer_step < s.outer && column + r * s.column_step < s.block;
    }

    // A tensor of [outer, length, block] has the thread's vectors of item 0 from start on, a step apart.
    INLINE i64 start(const Shape& s, i64 length) const { return outer * length * s.block + column; }
    static INLINE i64 step(const Shape& s, i64 length) { return s.outer_step * length * s.block + s.column_step; }

    // add takes the items that item_of gives for first to end.
    template <class From, class Item> INLINE void add(const Shape& s, const From* tensor, i64 length, Key first, Key end, Item item_of) {
        tensor += start(s, length);
        i64 apart = step(s, length);
        for (Key i = first; i < end; i += 2) {
            bool pair = i + 1 < end;
            const From* from[2] = {tensor + item_of(i) * s.block, tensor + item_of(i + pair) * s.block};
            Vec<From, VEC> terms[2][REPEAT];
#pragma unroll
            for (int k = 0; k < 2 * REPEAT; k++) {
                int r = k % REPEAT;
                terms[k / REPEAT][r] = load_if<VEC>(r < count && (k < REPEAT || pair), from[k / REPEAT] + r * apart);
            }
#pragma unroll
            for (int k = 0; k < REPEAT * VEC; k++) at[k / VEC][k % VEC] += widen(terms[0][k / VEC][k % VEC]) + widen(terms[1][k / VEC][k % VEC]);
        }
    }

    INLINE void add_entries(const Shape& s, const T* grad, const Entry* entries, Key first, Key end) {
        add(s, grad, s.entries, first, end, [=](Key i) { return entries[i].origin; });
    }

    INLINE void add_runs(const Shape& s, const Sum* runs, i64 level_start, Key first, Key end) {
        add(s, runs, s.runs, first, end, [=](Key i) { return level_start + i; });
    }

    template <class To> INLINE void write(const Shape& s, To* tensor, i64 length, i64 to_item) const {
        tensor += start(s, length) + to_item * s.block;
#pragma unroll
        for (int r = 0; r < REPEAT; r++) {
            if (r < count) store(tensor + r * step(s, length), convert_all<To>(at[r]));
        }
    }
};

// gather_grad_runs makes one level, whose runs have run_length entries, from the level below it.
KERNEL(THREADS) gather_grad_runs(const T* __restrict__ grad, const Entry* __restrict__ entries, Sum* runs, Shape s, Extent level_runs,
                                 i64 run_length, i64 below_start, i64 level_start) {
    Sums sums(s, level_runs);
    if (sums.count == 0 || entries[sums.item * run_length].key != entries[(sums.item + 1) * run_length - 1].key) return;
    Key first = sums.item * FAN;
    if (run_length == FAN) sums.add_entries(s, grad, entries, first, first + FAN);
    else sums.add_runs(s, runs, below_start, first, first + FAN);
    sums.write(s, runs, s.runs, level_start + sums.item);
}

KERNEL(THREADS) gather_grad(T* data, const T* __restrict__ grad, const Entry* __restrict__ entries, const Key* __restrict__ starts,
                            const Sum* __restrict__ runs, Shape s, Extent rows, int accumulate) {
    Sums sums(s, rows);
    if (sums.count == 0) return;
    Key first = starts[sums.item], end = starts[sums.item + 1];
    if (accumulate && first == end) return;

    i64 level_start = 0, level_runs = s.entries;
    for (int level = 0; first < end; level++) {
        // The level above has the runs from up to down; this one adds what lies on either side.
        Key up = (first + FAN - 1) / FAN, down = end / FAN;
        bool climbs = up < down && level < s.levels;
#pragma unroll 1
        for (int side = 0; side <= climbs; side++) {
            Key from = side ? down * FAN : first, to = climbs && !side ? up * FAN : end;
            if (level == 0) sums.add_entries(s, grad, entries, from, to);
            else sums.add_runs(s, runs, level_start, from, to);
        }
        if (!climbs) break;
        if (level > 0) level_start += level_runs;
        first = up, end = down, level_runs /= FAN;
    }
    if (accumulate) sums.add(s, data, s.rows, 0, 1, [&](Key) { return sums.item; });
    sums.write(s, data, s.rows, sums.item);
}
