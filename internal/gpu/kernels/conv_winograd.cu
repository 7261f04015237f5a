// The transforms of Winograd's F(4x4, 3x3), from the points 0, ±1, ±2 and ∞.
//
// A larger filter is cut into pieces of 3x3, which meet the source that much further on and count as more
// channels. Between the transforms, each of the 36 planes is a matrix product:
//
//   sums[cell][output] = inputs[cell][piece, channel] · weights[output][piece, channel]
//
// The transforms mix all the pixels of a cell. So each output's rounding error is in proportion to the cell's
// largest value, wherever that lies, and a NaN or an infinity reaches them all. The input transform therefore
// measures each output's window, and the output transform computes a spoiled cell again, directly.

#include "conv.cuh"

constexpr int THREADS = 128, SIDE = 4, TAPS = 3, SPAN = SIDE + TAPS - 1, WINDOWS = SIDE * SIDE;

// WIDEST_RATIO is how far a cell's largest value may exceed that of one of its windows. It spans 8-bit pixels.
constexpr T WIDEST_RATIO = 256;

// A Cut covers count cells, from the first on. The transforms give each cell whole warps.
struct Cut { Divisor cells_y, cells_x, pieces_y, pieces_x, input_warps, output_warps; u32 first, count, depth; };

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

// A Term is a column of the inputs and of the weights: a channel of a piece.
struct Term {
    u32 channel, piece_x, piece_y;
    // This leaves the row in at.
    INLINE Term(const Walk& walk, const Cut& cut, u32& at) {
        channel = walk.group_source.split(at);
        piece_x = cut.pieces_x.split(at) * TAPS;
        piece_y = cut.pieces_y.split(at) * TAPS;
    }
};

// A Cell is the square of outputs that a warp works on. The warps of a cell share out its columns in the planes.
struct Cell {
    u32 index, column, image, top, left;
    INLINE Cell(const Cut& cut, const Divisor& warps) {
        index = (blockIdx.x * THREADS + threadIdx.x) / 32;
        column = warps.split(index) * 32 + threadIdx.x % 32;
        image = cut.first + index;
        left = cut.cells_x.split(image) * SIDE;
        top = cut.cells_y.split(image) * SIDE;
    }
};

// The walk's taps are adjacent and ascend, and its filter steps are the filter's own strides.
KERNEL(THREADS) winograd_filter(const E* filter, T* planes, Walk walk, Cut cut, u32 plane, u32 result_stride, u32 source_stride) {
    await_earlier_kernels();
    const u32 at = blockIdx.x * THREADS + threadIdx.x;
    if (at >= plane) return;
    u32 row = at;
    const Term t(walk, cut, row);
    filter += row * result_stride + t.channel * source_stride;
    transform<Filter, TAPS, SPAN>([&](u32 y, u32 x) {
        y += t.piece_y, x += t.piece_x;
        return y < walk.y.taps.value && x < walk.x.taps.value ? filter[int(y * walk.y.filter_step + x * walk.x.filter_step)] : 0;
    }, [&](u32 y, u32 x, T value) { planes[(y * SPAN + x) * plane + at] = value; });
}

// window_peak is the largest absolute value under some taps, of which there may be fewer than TAPS. It passes over NaN.
INLINE T window_peak(T first, T second, T third, u32 taps) {
    T peak = fabs(first);
    if (taps > 1) peak = fmax(peak, fabs(second));
    if (taps > 2) peak = fmax(peak, fabs(third));
    return peak;
}

// fold_windows gives lanes 2i and 2i + 1 the largest of the warp's values for window i.
// At each step a lane keeps half of its windows, and hands the others to its partner.
template <int N> INLINE T fold_windows(const T (&peaks)[N]) {
    if constexpr (N == 1) {
        return fmax(peaks[0], __shfl_xor_sync(~0u, peaks[0], 1));
    } else {
        const bool upper = threadIdx.x & N;
        T kept[N / 2];
#pragma unroll
        for (int i = 0; i < N / 2; i++) {
            const T low = peaks[i], high = peaks[N / 2 + i];
            kept[i] = fmax(upper ? high : low, __shfl_xor_sync(~0u, upper ? low : high, N));
        }
        return fold_windows(kept);
    }
}

#define BOUNDS THREADS, 8

// Each warp also writes the largest absolute value that it finds in each of its cell's windows.
KERNEL(BOUNDS) winograd_input(const E* source, T* planes, T* window_peaks, Walk walk, Cut cut) {
    await_earlier_kernels();
    const Cell cell(cut, cut.input_warps);
    if (cell.index >= cut.count) return;
    u32 beyond = cell.column;
    const Term t(walk, cut, beyond);
    const u32 top = cell.top + t.piece_y + walk.y.origin, left = cell.left + t.piece_x + walk.x.origin;
    const u32 corner = cell.image * walk.source_image + top * walk.y.source_step + left * walk.x.source_step + t.channel;
    // The last piece of a RAGGED filter lacks taps, and so reads fewer pixels.
    const u32 taps_y = RAGGED ? walk.y.taps.value - t.piece_y : TAPS, taps_x = RAGGED ? walk.x.taps.value - t.piece_x : TAPS;
    T pixels[SPAN][SPAN], across[SPAN][SIDE], peaks[WINDOWS];
#pragma unroll
    for (u32 y = 0; y < SPAN; y++) {
        const bool has_row = !beyond && top + y < walk.y.extent && y < SIDE - 1 + taps_y;
#pragma unroll
        for (u32 x = 0; x < SPAN; x++) {
            const bool inside = has_row && left + x < walk.x.extent && x < SIDE - 1 + taps_x;
            pixels[y][x] = inside ? source[corner + y * walk.y.source_step + x * walk.x.source_step] : 0;
        }
    }
#pragma unroll
    for (int i = 0; i < SPAN * SIDE; i++) {
        const T* first = &pixels[i / SIDE][i % SIDE];
        across[i / SIDE][i % SIDE] = window_peak(first[0], first[1], first[2], taps_x);
    }
#pragma unroll
    for (int i = 0; i < WINDOWS; i++) {
        peaks[i] = window_peak(across[i / SIDE][i % SIDE], across[i / SIDE + 1][i % SIDE], across[i / SIDE + 2][i % SIDE], taps_y);
    }
    const u32 plane = cut.count * cut.depth, at = cell.index * cut.depth + cell.column;
    if (!beyond) {
        transform<Input, SPAN, SPAN>([&](u32 y, u32 x) { return pixels[y][x]; }, [&](u32 y, u32 x, T value) { planes[(y * SPAN + x) * plane + at] = value; });
    }
    const T peak = fold_windows(peaks);
    if (threadIdx.x % 2 == 0) window_peaks[(blockIdx.x * THREADS + threadIdx.x) / 2] = peak;
}

// A Verdict says what a cell's windows hold. All the lanes of a warp make it together.
struct Verdict {
    // These have a bit for each window: that is not all zeros, and that is also far below the cell's largest value.
    u32 filled, drowned;

    INLINE Verdict(const T* window_peaks, const Cut& cut, const Cell& cell) {
        const u32 lane = threadIdx.x % 32, count = cut.input_warps.value * WINDOWS;
        constexpr int BATCH = 4;  // loads in flight
        T own = 0;
#pragma unroll 1
        for (u32 first = 0; first < count; first += BATCH * 32) {
            T found[BATCH];
#pragma unroll
            for (u32 i = 0; i < BATCH; i++) found[i] = first + 32 * i + lane < count ? window_peaks[cell.index * count + first + 32 * i + lane] : 0;
#pragma unroll
            for (u32 i = 0; i < BATCH; i++) own = fmax(own, found[i]);
        }
        own = fmax(own, __shfl_xor_sync(~0u, own, WINDOWS));
        T peak = own;
#pragma unroll
        for (int step = WINDOWS / 2; step > 0; step /= 2) peak = fmax(peak, __shfl_xor_sync(~0u, peak, step));
        filled = __ballot_sync(~0u, own > 0);
        drowned = __ballot_sync(~0u, own > 0 && own * WIDEST_RATIO < peak);
    }
};

// convolve gives each lane one channel of a cell, summed directly from that channel's weights.
// The warp takes a tap and 32 channels of the source at a time, through shared memory.
INLINE void convolve(T (&sums)[SIDE][SIDE], const E* source, const E* weights, u32 source_stride, const Walk& walk, const Cell& cell) {
    constexpr int BATCH = 8;  // weights in flight
    __shared__ Vec<T, SIDE> staged[THREADS / 32][SIDE][32];
    auto& inputs = staged[threadIdx.x / 32];
    const u32 lane = threadIdx.x % 32, channels = walk.group_source.value;
#pragma unroll
    for (int i = 0; i < WINDOWS; i++) sums[i / SIDE][i % SIDE] = 0;
#pragma unroll 1
    for (u32 tap = 0; tap < walk.y.taps.value * walk.x.taps.value; tap++) {
        u32 down = tap;
        const u32 across = walk.x.taps.split(down), top = cell.top + down + walk.y.origin, left = cell.left + across + walk.x.origin;
        const u32 corner = cell.image * walk.source_image + top * walk.y.source_step + left * walk.x.source_step + lane;
        const E* tap_weights = weights + int(down * walk.y.filter_step + across * walk.x.filter_step);
#pragma unroll 1
        for (u32 first = 0; first < channels; first += 32) {
            Vec<T, SIDE> pixels[SIDE];
#pragma unroll
            for (u32 i = 0; i < WINDOWS; i++) {
                const u32 y = i / SIDE, x = i % SIDE;
                const bool inside = top + y < walk.y.extent && left + x < walk.x.extent && first + lane < channels;
                pixels[y][x] = inside ? source[corner + y * walk.y.source_step + x * walk.x.source_step + first] : 0;
            }
            __syncwarp();
#pragma unroll
            for (int y = 0; y < SIDE; y++) store(inputs[y][lane].at, pixels[y]);
#pragma unroll 1
            for (u32 start = 0; start < min(channels - first, 32); start += BATCH) {
                T own[BATCH];
#pragma unroll
                for (u32 i = 0; i < BATCH; i++) own[i] = first + start + i < channels ? tap_weights[(first + start + i) * source_stride] : 0;
                __syncwarp();  // This also keeps the loads above together.
#pragma unroll
                for (int i = 0; i < BATCH * SIDE; i++) {
                    const Vec<T, SIDE> row = load<SIDE>(inputs[i % SIDE][start + i / SIDE].at);
#pragma unroll
                    for (int x = 0; x < SIDE; x++) sums[i % SIDE][x] += own[i / SIDE] * row[x];
                }
            }
        }
    }
}

// The source and the filter are only for the spoiled cells.
KERNEL(BOUNDS) winograd_output(const E* source, const E* filter, EPILOGUE_PARAMETERS, const T* planes, const T* window_peaks,
                               Walk walk, Cut cut, u32 result_stride, u32 source_stride) {
    await_earlier_kernels();
    const Cell cell(cut, cut.output_warps);
    if (cell.index >= cut.count) return;
    const u32 channels = walk.group_result.value, channel = min(cell.column, channels - 1), plane = cut.count * channels;
    // All the loads start before any is needed.
    T products[SPAN * SPAN], sums[SIDE][SIDE], total = 0;
#pragma unroll
    for (int i = 0; i < SPAN * SPAN; i++) products[i] = planes[i * plane + cell.index * channels + channel];
    const T own_bias = bias ? bias[channel] : 0;
    const Verdict verdict(window_peaks, cut, cell);
    transform<Output, SPAN, SIDE>([&](u32 y, u32 x) { return products[y * SPAN + x]; }, [&](u32 y, u32 x, T sum) {
        total += sum;
        sums[y][x] = verdict.filled >> (y * SIDE + x) & 1 ? sum : 0;
    });

    const u32 rows = min(walk.y.positions.value - cell.top, SIDE), columns = min(walk.x.positions.value - cell.left, SIDE);
    const u32 existing = ((1 << columns) - 1) * 0x1111 & (1 << rows * SIDE) - 1;
    if (__any_sync(~0u, !(fabs(total) < INFINITY)) || (verdict.drowned & existing) != 0) {
        convolve(sums, source, filter + channel * result_stride, source_stride, walk, cell);
    }
    if (cell.column >= channels) return;
    const Epilogue epilogue = {result, nullptr, residual, activation, accumulate, {1 SCALAR_NAMES}};
    const u32 corner = cell.image * walk.result_image + cell.top * walk.y.result_step + cell.left * walk.x.result_step;
#pragma unroll
    for (u32 i = 0; i < WINDOWS; i++) {
        const u32 y = i / SIDE, x = i % SIDE;
        if (existing >> i & 1) epilogue.finish(Vec<T, 1>{sums[y][x] + own_bias}, corner + y * walk.y.result_step + x * walk.x.result_step, channel);
    }
}
