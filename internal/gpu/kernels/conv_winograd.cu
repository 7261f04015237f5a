// The transforms of Winograd's F(4x4, 3x3), from the points 0, ±1, ±2 and ∞.
//
// A larger filter is cut into pieces of 3x3, which meet the source that much further on and count as more
// channels. Between the transforms, each of the 36 planes is a matrix product:
//
//   sums[cell][output] = inputs[cell][piece, channel] · weights[output][piece, channel]

#include "conv.cuh"

constexpr int THREADS = 128, SIDE = 4, TAPS = 3, SPAN = SIDE + TAPS - 1;

// A Cut covers some of the cells, from the first on.
struct Cut { Divisor cells_y, cells_x, pieces_y, pieces_x; u32 first; };

template <int N> struct Line {
    T at[N];
    INLINE T& operator[](int i) { return at[i]; }
    INLINE const T& operator[](int i) const { return at[i]; }
};

struct Input {
    static INLINE Line<SPAN> of(const Line<SPAN>& d) {
        const T even = d[4] - 4 * d[2], odd = d[3] - 4 * d[1], far_even = d[4] - d[2], far_odd = 2 * (d[3] - d[1]);
        return {4 * d[0] - 5 * d[2] + d[4], even + odd, even - odd, far_even + far_odd, far_even - far_odd, 4 * d[1] - 5 * d[3] + d[5]};
    }
};

struct Filter {
    static INLINE Line<SPAN> of(const Line<TAPS>& g) {
        const T even = g[0] + g[2], far_even = g[0] + 4 * g[2];
        return {g[0] / 4, (even + g[1]) / -6, (even - g[1]) / -6, (far_even + 2 * g[1]) / 24, (far_even - 2 * g[1]) / 24, g[2]};
    }
};

struct Output {
    static INLINE Line<SIDE> of(const Line<SPAN>& m) {
        const T even = m[1] + m[2], odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
        return {m[0] + even + far_even, odd + 2 * far_odd, even + 4 * far_even, odd + 8 * far_odd + m[5]};
    }
};

// transform takes a square from read(y, x) to write(y, x, value), along its rows and then its columns.
template <class Matrix, int FROM, int TO, class Read, class Write> INLINE void transform(Read read, Write write) {
    Line<FROM> columns[TO];
#pragma unroll
    for (int y = 0; y < FROM; y++) {
        Line<FROM> row;
#pragma unroll
        for (int x = 0; x < FROM; x++) row[x] = read(y, x);
        const Line<TO> made = Matrix::of(row);
#pragma unroll
        for (int x = 0; x < TO; x++) columns[x][y] = made[x];
    }
#pragma unroll
    for (int x = 0; x < TO; x++) {
        const Line<TO> made = Matrix::of(columns[x]);
#pragma unroll
        for (int y = 0; y < TO; y++) write(y, x, made[y]);
    }
}

// A Thread takes one element of a plane: a channel of a piece, in a row.
struct Thread {
    u32 at = blockIdx.x * THREADS + threadIdx.x, row = at, channel, piece_x, piece_y;
    INLINE Thread(const Walk& walk, const Cut& cut) {
        channel = walk.group_source.split(row);
        piece_x = cut.pieces_x.split(row) * TAPS;
        piece_y = cut.pieces_y.split(row) * TAPS;
    }
};

// The walk's taps are adjacent and ascend, and its filter steps are the filter's own strides.
KERNEL(THREADS) winograd_filter(const E* filter, T* planes, Walk walk, Cut cut, u32 plane, u32 result_stride, u32 source_stride) {
    await_earlier_kernels();
    const Thread t(walk, cut);
    if (t.at >= plane) return;
    filter += t.row * result_stride + t.channel * source_stride;
    transform<Filter, TAPS, SPAN>([&](u32 y, u32 x) {
        y += t.piece_y, x += t.piece_x;
        return y < walk.y.taps.value && x < walk.x.taps.value ? filter[int(y * walk.y.filter_step + x * walk.x.filter_step)] : 0;
    }, [&](u32 y, u32 x, T value) { planes[(y * SPAN + x) * plane + t.at] = value; });
}

KERNEL(THREADS) winograd_input(const E* source, T* planes, Walk walk, Cut cut, u32 plane) {
    await_earlier_kernels();
    const Thread t(walk, cut);
    if (t.at >= plane) return;
    u32 image = cut.first + t.row;
    const u32 left = cut.cells_x.split(image) * SIDE + t.piece_x + walk.x.origin, top = cut.cells_y.split(image) * SIDE + t.piece_y + walk.y.origin;
    const u32 corner = image * walk.source_image + top * walk.y.source_step + left * walk.x.source_step + t.channel;
    transform<Input, SPAN, SPAN>([&](u32 y, u32 x) {
        return top + y < walk.y.extent && left + x < walk.x.extent ? source[corner + y * walk.y.source_step + x * walk.x.source_step] : 0;
    }, [&](u32 y, u32 x, T value) { planes[(y * SPAN + x) * plane + t.at] = value; });
}

KERNEL(THREADS) winograd_output(EPILOGUE_PARAMETERS, const T* planes, Walk walk, Cut cut, u32 plane) {
    await_earlier_kernels();
    const u32 at = blockIdx.x * THREADS + threadIdx.x;
    if (at >= plane) return;
    u32 image = at;
    const u32 channel = walk.group_result.split(image);
    image += cut.first;
    const u32 column = cut.cells_x.split(image) * SIDE, row = cut.cells_y.split(image) * SIDE;
    transform<Output, SPAN, SIDE>([&](u32 y, u32 x) { return planes[(y * SPAN + x) * plane + at]; }, [&](u32 y, u32 x, T sum) {
        y += row, x += column;
        if (y >= walk.y.positions.value || x >= walk.x.positions.value) return;
        EPILOGUE.finish(Vec<T, 1>{sum}, image * walk.result_image + y * walk.y.result_step + x * walk.x.result_step, channel);
    });
}
