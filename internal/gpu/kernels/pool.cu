// Pooling. A thread takes VEC channels of one pixel.

#include "index.cuh"

constexpr int THREADS = 256;

typedef Wide<T> Sum;

struct Shape {
    WindowAxis y, x;
    Extent vectors;  // in a pixel
    int count_pad, after_relu;

    INLINE i64 taps() const { return y.size * x.size; }

    INLINE i64 input_at(i64 image, i64 row, i64 column, i64 vector) const {
        return (((image * y.in.size + row) * x.in.size + column) * vectors.size + vector) * VEC;
    }

    INLINE i64 output_at(i64 image, i64 row, i64 column, i64 vector) const {
        return (((image * y.out.size + row) * x.out.size + column) * vectors.size + vector) * VEC;
    }

    // counted is op.Pool.Divisor.
    INLINE i64 counted(const WindowAxis& axis, i64 output) const {
        i64 start = axis.source(output, 0);
        auto taps_before = [&](i64 limit) {
            i64 room = max(limit - start, 0ll);
            return min(axis.dilation == 1 ? room : divide_wide(room + axis.dilation - 1, axis.dilation), axis.size);
        };
        return count_pad ? taps_before(axis.in.size + axis.pad_after) : taps_before(axis.in.size) - taps_before(0);
    }

    INLINE Sum divisor(i64 row, i64 column) const { return max(counted(y, row) * counted(x, column), 1ll); }
};

// The argmax may be null.
KERNEL(THREADS) pool(const T* __restrict__ x, T* y, ARGMAX* argmax, Shape s, i64 threads) {
    constexpr int BATCH = 4;  // loads in flight
    i64 at = thread_index(), image = at;
    if (at >= threads) return;
    i64 vector = s.vectors.split(image), column = s.x.out.split(image), row = s.y.out.split(image);
    i64 left = s.x.source(column, 0), end = s.x.source(column, s.x.size), in_row = s.y.source(row, 0), in_column = left;
    const T* origin = x + s.input_at(image, 0, 0, vector);
    const i64 taps = s.taps();

    double total[VEC] = {};
    Vec<Sum, VEC> best;
    int winner[VEC];
#pragma unroll
    for (int i = 0; i < VEC; i++) best[i] = -INFINITY, winner[i] = taps;
    for (i64 first = 0; first < taps; first += BATCH) {
        Vec<T, VEC> values[BATCH];
        bool inside[BATCH];
#pragma unroll
        for (int t = 0; t < BATCH; t++) {
            inside[t] = first + t < taps && within(in_row, s.y.in.size) && within(in_column, s.x.in.size);
            values[t] = load_if<VEC>(inside[t], origin + s.input_at(0, in_row, in_column, 0));
            in_column += s.x.dilation;
            if (in_column == end) in_column = left, in_row += s.y.dilation;
        }
#pragma unroll
        for (int i = 0; i < VEC; i++) {
            Sum sum = 0;
#pragma unroll
            for (int t = 0; t < BATCH; t++) {
                Sum v = widen(values[t][i]);
                sum += v;
                bool wins = winner[i] == int(taps) || (!(v <= best[i]) && best[i] == best[i]);
                if (inside[t] && wins) best[i] = v, winner[i] = first + t;
            }
            total[i] += sum;
        }
    }

    if (AVERAGE) {
        Sum divisor = s.divisor(row, column);
#pragma unroll
        for (int i = 0; i < VEC; i++) best[i] = Sum(total[i]) / divisor;
    } else if (argmax) {
        Vec<ARGMAX, VEC> winners;
#pragma unroll
        for (int i = 0; i < VEC; i++) winners[i] = s.after_relu && best[i] <= 0 ? taps : winner[i];
        store(argmax + at * VEC, winners);
    }
    store(y + at * VEC, convert_all<T>(best));
}

// A Flow is the gradient that leaves one window.
struct Flow {
    Vec<Sum, VEC> grads = {};
    Vec<ARGMAX, VEC> winners = {};

    INLINE void read(const T* y, const ARGMAX* argmax, const Shape& s, i64 image, i64 row, i64 column, i64 vector) {
        i64 at = s.output_at(image, row, column, vector);
        grads = convert_all<Sum>(load<VEC>(y + at));
        if (AVERAGE) {
            Sum divisor = s.divisor(row, column);
#pragma unroll
            for (int i = 0; i < VEC; i++) grads[i] /= divisor;
        } else {
            winners = load<VEC>(argmax + at);
        }
    }

    INLINE Sum to(int tap, int i) const { return AVERAGE || winners[i] == tap ? grads[i] : 0; }
};

// A thread takes a pixel of X, and visits the windows that cover it.
KERNEL(THREADS) pool_grad(T* x, const T* __restrict__ y, const ARGMAX* __restrict__ argmax, Shape s, i64 threads) {
    i64 at = thread_index(), image = at;
    if (at >= threads) return;
    i64 vector = s.vectors.split(image), in_column = s.x.in.split(image), in_row = s.y.in.split(image);
    // Without dilation, the taps that can reach a position are a stride apart.
    auto first_tap = [](const WindowAxis& axis, i64 input) { return axis.dilation == 1 ? axis.stride.split(input += axis.pad) : 0; };
    auto tap_step = [](const WindowAxis& axis) { return axis.dilation == 1 ? axis.stride.size : 1; };

    Vec<Sum, VEC> sums = {};
    for (i64 i = first_tap(s.y, in_row); i < s.y.size; i += tap_step(s.y)) {
        i64 row = s.y.reader(in_row, i);
        for (i64 j = first_tap(s.x, in_column); j < s.x.size && row >= 0; j += tap_step(s.x)) {
            i64 column = s.x.reader(in_column, j);
            if (column < 0) continue;
            Flow flow;
            flow.read(y, argmax, s, image, row, column, vector);
#pragma unroll
            for (int k = 0; k < VEC; k++) sums[k] += flow.to(i * s.x.size + j, k);
        }
    }
    store(x + at * VEC, convert_all<T>(sums));
}

// Where the windows tile X, a thread takes a whole tile. Those at the edges may have no window.
KERNEL(THREADS) pool_grad_tiles(T* x, const T* __restrict__ y, const ARGMAX* __restrict__ argmax, Shape s, i64 threads,
                                Extent tiles_down, Extent tiles_across) {
    i64 image = thread_index();
    if (image >= threads) return;
    i64 vector = s.vectors.split(image), column = tiles_across.split(image), row = tiles_down.split(image);
    Flow flow;
    if (row < s.y.out.size && column < s.x.out.size) flow.read(y, argmax, s, image, row, column, vector);
#pragma unroll 1
    for (int i = 0; i < int(s.y.size); i++) {
#pragma unroll 1
        for (int j = 0; j < int(s.x.size); j++) {
            i64 in_row = s.y.source(row, i), in_column = s.x.source(column, j);
            Vec<Sum, VEC> grads;
#pragma unroll
            for (int k = 0; k < VEC; k++) grads[k] = flow.to(i * s.x.size + j, k);
            if (within(in_row, s.y.in.size) && within(in_column, s.x.in.size)) {
                store(x + s.input_at(image, in_row, in_column, vector), convert_all<T>(grads));
            }
        }
    }
}
