// The rotary embedding, as op.Rotary defines it. A thread turns VEC pairs, or copies VEC of the features after them.

#include "index.cuh"

constexpr int MAX_RANK = 8, OPERANDS = 4;

// Rows describes the problem; see rotaryRows. A row has a share for each of its threads.
struct Rows {
    Extent shares, axes[MAX_RANK];
    i64 strides[OPERANDS][MAX_RANK];
    i64 rows, pairs, rank, interleaved, inverse;
};

KERNEL(256) rotary(const T* x, const TABLE* cosines, const TABLE* sines, T* y, Rows r) {
    await_earlier_kernels();
    i64 row = thread_index(), pair = r.shares.split(row) * VEC;
    if (row >= r.rows) return;
#pragma unroll
    for (int axis = MAX_RANK - 2; axis >= 0; axis--) {
        if (axis >= r.rank) continue;
        i64 at = axis == 0 ? row : r.axes[axis].split(row);
        x += at * r.strides[0][axis], cosines += at * r.strides[1][axis], sines += at * r.strides[2][axis], y += at * r.strides[3][axis];
    }
    if (pair >= r.pairs) return store(y + r.pairs + pair, load<VEC>(x + r.pairs + pair));

    typedef Wide<T> W;
    i64 first = r.interleaved ? 2 * pair : pair, second = first + (r.interleaved ? VEC : r.pairs);
    Vec<W, VEC> v[2] = {convert_all<W>(load<VEC>(x + first)), convert_all<W>(load<VEC>(x + second))};
    Vec<W, VEC> c = convert_all<W>(load<VEC>(cosines + pair)), s = convert_all<W>(load<VEC>(sines + pair));
    auto turn = [&](W& a, W& b, int i) {
        W sine = r.inverse ? -s[i] : s[i], turned = a * c[i] - b * sine;
        b = a * sine + b * c[i];
        a = turned;
    };
#pragma unroll
    for (int i = 0; i < VEC; i++) {
        if (r.interleaved) turn(v[2 * i / VEC][2 * i % VEC], v[(2 * i + 1) / VEC][(2 * i + 1) % VEC], i);
        else turn(v[0][i], v[1][i], i);
    }
    store(y + first, convert_all<T>(v[0]));
    store(y + second, convert_all<T>(v[1]));
}
