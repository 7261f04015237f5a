// Running sums and products, as op.Scan defines them. A group of threads takes a strip of columns, and
// walks down its split of the axis a tile at a time. Each lane of the group has ITEMS adjacent positions of a tile.

#include "index.cuh"

constexpr int THREADS = 256, ITEMS = 8;

// A Plain is the sum or the product of some adjacent elements.
template <class V> struct Plain {
    V value;

    static INLINE Plain of(V x) { return {x}; }
    INLINE Plain then(Plain later) const { return {PRODUCT ? value * later.value : value + later.value}; }
    INLINE V result() const { return value; }
};

// A Scaled is a product of floats with its exponent held apart. The product of a stretch
// in the middle of the axis can overflow although no running product does.
struct Scaled {
    double fraction;
    i64 exponent;

    static INLINE Scaled of(double x) {
        int exponent;
        double fraction = frexp(x, &exponent);
        return {fraction, exponent};
    }

    INLINE Scaled then(Scaled later) const {
        double product = fraction * later.fraction;
        bool small = fabs(product) < 0.5;
        return {small ? 2 * product : product, exponent + later.exponent - small};
    }

    INLINE double result() const { return ldexp(fraction, int(max(min(exponent, 4096ll), -4096ll))); }
};

template <bool FLOAT, bool MULTIPLIES> struct TotalOf { typedef Plain<u64> type; };
template <> struct TotalOf<true, false> { typedef Plain<double> type; };
template <> struct TotalOf<true, true> { typedef Scaled type; };
typedef TotalOf<is_float<T>, PRODUCT>::type Total;

INLINE Total identity() { return Total::of(PRODUCT); }
INLINE Total to_total(Total x) { return x; }
INLINE Total to_total(T x) { return Total::of(convert<decltype(identity().result())>(x)); }
INLINE void put(Total* p, Total x) { *p = x; }
INLINE void put(T* p, Total x) { *p = convert<T>(x.result()); }

// A Sweep lays groups of threads over [outer, length, inner]; see scanSweep.
struct Sweep {
    Extent strips, splits;
    i64 outer, length, inner, split_length;
    int width_bits, lane_bits, exclusive, reverse;
};

// A Stretch is a lane's elements in a tile: count of them, but at most ITEMS, that lie step apart.
template <class E> struct Stretch {
    E* first;
    i64 step, count;

    INLINE E* lowest() const { return step < 0 ? first - (ITEMS - 1) : first; }
    INLINE bool is_vector() const { return count >= ITEMS && (step == 1 || step == -1) && u64(lowest()) % 16 == 0; }

    INLINE Vec<E, ITEMS> in_order(const Vec<E, ITEMS>& v) const {
        Vec<E, ITEMS> ordered;
#pragma unroll
        for (int i = 0; i < ITEMS; i++) ordered[i] = step < 0 ? v[ITEMS - 1 - i] : v[i];
        return ordered;
    }

    INLINE Vec<E, ITEMS> read() const {
        if (is_vector()) return in_order(load<ITEMS>(lowest()));
        Vec<E, ITEMS> v;
#pragma unroll
        for (int i = 0; i < ITEMS; i++) v[i] = i < count ? first[i * step] : E{};
        return v;
    }

    INLINE void write(const Vec<E, ITEMS>& v) const {
        if (is_vector()) return store(lowest(), in_order(v));
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            if (i < count) first[i * step] = v[i];
        }
    }
};

// walk scans x into y, starting each split from its entry in starts. Without WRITES, it only stores each
// split's total in totals. Both are [outer, splits, inner], with the splits in the order of travel.
template <bool WRITES, class E> INLINE void walk(E* x, E* y, const Total* starts, Total* totals, const Sweep& s) {
    __shared__ Total through[THREADS];
    int width = 1 << s.width_bits, lanes = 1 << s.lane_bits, lane = threadIdx.x >> s.width_bits & (lanes - 1);
    i64 plane = thread_index() >> (s.width_bits + s.lane_bits);
    i64 column = (s.strips.split(plane) << s.width_bits) + (threadIdx.x & (width - 1)), split = s.splits.split(plane);
    bool exists = plane < s.outer && column < s.inner;
    i64 own = (plane * s.splits.size + split) * s.inner + column;
    i64 origin = (plane * s.length + (s.reverse ? s.length - 1 : 0)) * s.inner + column, step = s.reverse ? -s.inner : s.inner;
    Total carried = starts && exists ? starts[own] : identity();
    for (i64 done = 0; done < s.split_length; done += ITEMS * lanes) {
        i64 first = split * s.split_length + done + lane * ITEMS, count = exists ? s.length - first : 0;
        Vec<E, ITEMS> values = Stretch<E>{x + origin + first * step, step, count}.read();
        Total items[ITEMS], sum = identity();
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            items[i] = i < count ? to_total(values[i]) : identity();
            sum = sum.then(items[i]);
        }
        through[threadIdx.x] = sum;
        __syncthreads();
        for (int reach = 1; reach < lanes; reach *= 2) {
            if (lane >= reach) sum = through[threadIdx.x - reach * width].then(sum);
            __syncthreads();
            through[threadIdx.x] = sum;
            __syncthreads();
        }
        Total running = lane > 0 ? carried.then(through[threadIdx.x - width]) : carried;
        carried = carried.then(through[threadIdx.x + (lanes - 1 - lane) * width]);
        __syncthreads();
        if constexpr (WRITES) {
#pragma unroll
            for (int i = 0; i < ITEMS; i++) {
                Total next = running.then(items[i]);
                put(&values[i], s.exclusive ? running : next);
                running = next;
            }
            Stretch<E>{y + origin + first * step, step, count}.write(values);
        }
    }
    if (!WRITES && exists && lane == 0) totals[own] = carried;
}

KERNEL(THREADS) scan_totals(T* x, Total* totals, Sweep s) {
    await_earlier_kernels();
    walk<false, T>(x, nullptr, nullptr, totals, s);
}

// scan_starts turns the totals of the splits into the value that each starts from.
KERNEL(THREADS) scan_starts(Total* totals, Sweep s) {
    await_earlier_kernels();
    walk<true, Total>(totals, totals, nullptr, nullptr, s);
}

KERNEL(THREADS) scan(T* x, T* y, const Total* starts, Sweep s) {
    await_earlier_kernels();
    walk<true, T>(x, y, starts, nullptr, s);
}
