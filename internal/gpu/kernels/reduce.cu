// Folds the middle axis of [outer, length, inner]. Vectors run ALONG that axis or ACROSS it; the other is 1.

#include "index.cuh"

constexpr int THREADS = 256, BATCH = ALONG * ACROSS > 1 ? 4 : 8;

enum Kind { SUM, MEAN, MAX, MIN, ARGMAX, ARGMIN };

typedef WIDE Value;

#if EXTREME

// A State is the winner so far. Ties go to the lower position, so the order of folding does not matter.
struct State {
    static constexpr i64 NONE = 0x7fffffffffffffff;
    Value value = 0;
    i64 position = NONE;

    static INLINE bool beats(Value a, Value b, int kind) {
        return (kind == MIN || kind == ARGMIN ? a < b : a > b) || (a != a && b == b);
    }

    INLINE void merge(const State& other, int kind) {
        if (other.position == NONE) return;
        if (position == NONE || (other.position < position ? !beats(value, other.value, kind) : beats(other.value, value, kind))) *this = other;
    }

    // take folds in the first count values, which come after all that it has seen.
    template <int N, class Position> INLINE void take(const Value (&values)[N], int count, int kind, Position position_of) {
        Value best = values[0];
        int winner = 0;
#pragma unroll
        for (int i = 1; i < N; i++) {
            if (i < count && beats(values[i], best, kind)) best = values[i], winner = i;
        }
        if (position == NONE || beats(best, value, kind)) value = best, position = position_of(winner);
    }

    INLINE void write(void* y, i64 at, int kind, i64) const {
        if (kind == ARGMAX || kind == ARGMIN) static_cast<i64*>(y)[at] = position;
        else static_cast<T*>(y)[at] = convert<T>(value);
    }
};

#else

// A State is a sum. A float sum is a double beyond each batch, so that it does not drift at any length.
struct State {
    TOTAL total = 0;

    INLINE void merge(const State& other, int) { total += other.total; }

    // take relies on zeros past the first count values.
    template <int N, class Position> INLINE void take(const Value (&values)[N], int, int, Position) {
        Value sum = 0;
#pragma unroll
        for (int i = 0; i < N; i++) sum += values[i];
        total += sum;
    }

    INLINE void write(void* y, i64 at, int kind, i64 length) const {
        if constexpr (is_float<T>) static_cast<T*>(y)[at] = convert<T>(kind == MEAN ? total / length : total);
        else static_cast<Value*>(y)[at] = total;
    }
};

#endif

// A Sweep shares out the work; see reduceSweep. A team of threads takes 2^width_bits
// columns of one split of the axis, with 2^lane_bits threads down each.
struct Sweep {
    Extent strips, splits;
    i64 outer, length, inner, split_length, whole_length;
    int width_bits, lane_bits, kind, unused;
};

// A Place is one thread's part of a Sweep, with N columns.
template <int N> struct Place {
    i64 outer, column, split, first, end;
    int lane;
    bool exists;
    State states[N];

    INLINE Place(const Sweep& s) {
        outer = thread_index() >> (s.width_bits + s.lane_bits);
        column = ((s.strips.split(outer) << s.width_bits) + (threadIdx.x & ((1 << s.width_bits) - 1))) * N;
        split = s.splits.split(outer);
        lane = threadIdx.x >> s.width_bits & ((1 << s.lane_bits) - 1);
        exists = outer < s.outer && column < s.inner;
        first = split * s.split_length;
        end = exists ? min(first + s.split_length, s.length) : 0;
    }

    // conclude merges the lanes. It writes Y, or partial states as [outer, split, inner].
    INLINE void conclude(const Sweep& s, void* y, State* partials) {
        __shared__ Vec<u64, sizeof(State) / 8> memory[N][THREADS];
        State(*shared)[THREADS] = reinterpret_cast<State(*)[THREADS]>(memory);
        // In each round the upper half of the lanes hands over, in slots that no other round uses.
        for (int half = 1 << s.lane_bits >> 1; half > 0; half /= 2) {
#pragma unroll
            for (int i = 0; i < N; i++) {
                if (lane >= half && lane < 2 * half) shared[i][threadIdx.x] = states[i];
            }
            __syncthreads();
#pragma unroll
            for (int i = 0; i < N; i++) {
                if (lane < half) states[i].merge(shared[i][threadIdx.x + (half << s.width_bits)], s.kind);
            }
        }
        if (!exists || lane != 0) return;
        i64 at = (outer * s.splits.size + split) * s.inner + column;
#pragma unroll
        for (int i = 0; i < N; i++) {
            if (partials) partials[at + i] = states[i];
            else states[i].write(y, at + i, s.kind, s.whole_length);
        }
    }
};

KERNEL(THREADS) reduce(const T* x, void* y, State* partials, Sweep s) {
    constexpr int VEC = ALONG * ACROSS;
    Place<ACROSS> p(s);
    await_earlier_kernels();
    x += p.outer * s.length * s.inner + p.column;
    int step = ALONG << s.lane_bits;
    for (i64 at = p.first + p.lane * ALONG; at < p.end; at += BATCH * step) {
        Vec<T, VEC> stored[BATCH];
        int room = min(p.end - at, i64(BATCH * step)), count = 0;
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            stored[b] = load_if<VEC>(b * step < room, x + (at + b * step) * s.inner);
            count += b * step < room ? ALONG : 0;
        }
#pragma unroll
        for (int column = 0; column < ACROSS; column++) {
            Value values[BATCH * ALONG];
#pragma unroll
            for (int i = 0; i < BATCH * ALONG; i++) values[i] = convert<Value>(stored[i / ALONG][column + i % ALONG]);
            p.states[column].take(values, count, s.kind, [&](int i) { return at + i / ALONG * step + i % ALONG; });
        }
    }
    p.conclude(s, y, partials);
}

KERNEL(THREADS) reduce_splits(const State* partials, void* y, Sweep s) {
    Place<1> p(s);
    await_earlier_kernels();
    partials += p.outer * s.length * s.inner + p.column;
#pragma unroll 4
    for (i64 at = p.lane; at < p.end; at += 1 << s.lane_bits) p.states[0].merge(partials[at * s.inner], s.kind);
    p.conclude(s, y, nullptr);
}
