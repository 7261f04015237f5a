// Convolution as a matrix product whose operands are gathered as they are copied to shared memory.
//
//   PASS         rows             columns          terms
//   FORWARD      output pixels    output channels  taps x input channels
//   INPUT_GRAD   input pixels     input channels   taps x output channels
//   FILTER_GRAD  output channels  taps x inputs    output pixels
//
// A lane holds LANE_ROWS x 8 sums. A block's four warps lie WARPS_DOWN x
// WARPS_ACROSS over the tile, and those left over share out its terms: small
// tiles then fill the GPU, with no fewer products for each read of shared memory.

#include "conv.cuh"

constexpr int THREADS = 128, SLICES = 4 / (WARPS_DOWN * WARPS_ACROSS);
constexpr int LANE_COLUMNS = 8, ROWS = WARPS_DOWN * 8 * LANE_ROWS, COLUMNS = WARPS_ACROSS * 4 * LANE_COLUMNS;
constexpr int SLICE_TERMS = TERMS / SLICES;
constexpr int COPY_UNROLL = VEC > 1 ? 8 : 2, STEP_UNROLL = VEC > 1 && same_type<E, float> ? 4 : 1;

// copy starts to move VEC elements to shared memory, or zeros if they do not exist.
INLINE void copy(E* to, const E* base, u32 offset, bool exists) {
#if __CUDA_ARCH__ >= 800
    constexpr int BYTES = alignof(Vec<E, VEC>);
    if constexpr (BYTES >= 4) {
        const E* from = base + (exists ? offset : 0);
#pragma unroll
        for (int i = 0; i < VEC; i += BYTES / sizeof(E)) {
            asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(u32(__cvta_generic_to_shared(to + i))),
                         "l"(from + i), "n"(BYTES), "r"(exists ? BYTES : 0));
        }
        return;
    }
#endif
    store(to, exists ? load<VEC>(base + offset) : Vec<E, VEC>{});
}

INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

// A Panel is TERMS terms of one operand, for LINES rows or columns. It keeps the
// order that the operand has in memory, so that nothing is transposed on the way in.
template <int LINES, int LANES, int PER_LANE, bool TERMS_ADJACENT> struct Panel {
    static constexpr int OUTER = TERMS_ADJACENT ? LINES : TERMS, INNER = TERMS_ADJACENT ? TERMS : LINES;
    static constexpr int OUTER_STEP = THREADS / (INNER / VEC);

    // With the padding, the lines that a warp reads together are in different banks.
    alignas(16) E at[OUTER][INNER + (TERMS_ADJACENT ? 4 : 0)];

    // inner is where this thread copies, along the axis whose elements are adjacent.
    static INLINE u32 inner() { return threadIdx.x % (INNER / VEC) * VEC; }

    // fill calls copy_to(address, outer) for each of this thread's vectors.
    template <class Copy> INLINE void fill(Copy copy_to) {
#pragma unroll COPY_UNROLL
        for (int i = 0; i < OUTER / OUTER_STEP; i++) {
            u32 outer = threadIdx.x / (INNER / VEC) + i * OUTER_STEP;
            copy_to(&at[outer][inner()], outer);
        }
    }

    // line is the i-th row or column of a lane.
    static INLINE int line(int warp, int lane, int i) {
        return warp * LANES * PER_LANE + (TERMS_ADJACENT ? i * LANES + lane : i / 4 * 4 * LANES + lane * 4 + i % 4);
    }

    // read gives a lane four terms of each of its lines.
    INLINE void read(T (&values)[4][PER_LANE], int warp, int lane, int term) const {
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) {
            constexpr int QUADS = PER_LANE / 4;
            const E* from = TERMS_ADJACENT ? &at[line(warp, lane, i)][term] : &at[term + i / QUADS][line(warp, lane, i % QUADS * 4)];
            Vec<T, 4> quad = convert_all<T>(load<4>(from));
#pragma unroll
            for (int j = 0; j < 4; j++) (TERMS_ADJACENT ? values[j][i] : values[i / QUADS][i % QUADS * 4 + j]) = quad[j];
        }
    }
};

typedef Panel<ROWS, 8, LANE_ROWS, PASS != FILTER_GRAD> RowPanel;
typedef Panel<COLUMNS, 4, LANE_COLUMNS, PASS == FORWARD> ColumnPanel;

struct Stage {
    RowPanel rows;
    ColumnPanel columns;
};

union Tile {
    Stage stages[2];
    alignas(16) T sums[SLICES][ROWS][COLUMNS + 4];

    // multiply leaves each slice's share of the product in sums. It calls
    // fetch(stage, first term) a stage ahead of its work, and inspect(stage) on each.
    template <class Fetch, class Inspect> INLINE void multiply(u32 first, u32 end, Fetch fetch, Inspect inspect) {
        int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
        int warp_row = warp % WARPS_DOWN, warp_column = warp / WARPS_DOWN % WARPS_ACROSS, slice = warp / (4 / SLICES);
        // Lanes 1 apart share their columns and lanes 2 apart their rows, which halves the cost of a 16-byte read.
        int lane_row = lane % 2 + lane / 8 * 2, lane_column = lane / 2 % 4;
        T mine[LANE_ROWS][LANE_COLUMNS] = {};

        if (first < end) fetch(stages[0], first);
        for (u32 term = first, current = 0; term < end; term += TERMS, current ^= 1) {
            await_copies();
            if (term + TERMS < end) fetch(stages[current ^ 1], term + TERMS);
            const Stage& stage = stages[current];
#pragma unroll STEP_UNROLL
            for (int step = 0; step < SLICE_TERMS; step += 4) {
                T a[4][LANE_ROWS], b[4][LANE_COLUMNS];
                stage.rows.read(a, warp_row, lane_row, slice * SLICE_TERMS + step);
                stage.columns.read(b, warp_column, lane_column, slice * SLICE_TERMS + step);
#pragma unroll
                for (int k = 0; k < 4; k++) {
#pragma unroll
                    for (int i = 0; i < LANE_ROWS; i++) {
#pragma unroll
                        for (int j = 0; j < LANE_COLUMNS; j++) mine[i][j] += a[k][i] * b[k][j];
                    }
                }
            }
            inspect(stage);
        }

        __syncthreads();
#pragma unroll
        for (int i = 0; i < LANE_ROWS; i++) {
            T* row = sums[slice][RowPanel::line(warp_row, lane_row, i)];
#pragma unroll
            for (int j = 0; j < LANE_COLUMNS; j++) row[ColumnPanel::line(warp_column, lane_column, j)] = mine[i][j];
        }
        __syncthreads();
    }

    // total adds up the slices of N adjacent sums.
    template <int N> INLINE Vec<T, N> total(int row, int column) const {
        Vec<T, N> sum = load<N>(&sums[0][row][column]);
#pragma unroll
        for (int slice = 1; slice < SLICES; slice++) {
            Vec<T, N> share = load<N>(&sums[slice][row][column]);
#pragma unroll
            for (int i = 0; i < N; i++) sum[i] += share[i];
        }
        return sum;
    }
};

#define BOUNDS THREADS, RESIDENT_BLOCKS

#if !SUMS_PIXELS

// The filter is [output channel][tap][input channel], and one output channel takes filter_row elements.
KERNEL(BOUNDS) conv_gemm(const E* source, const E* filter, EPILOGUE_PARAMETERS, Walk walk, u32 filter_row,
                         Divisor tiles_across, Divisor tiles_down, PARTS_PARAMETERS) {
    await_earlier_kernels();
    __shared__ Tile tile;
    __shared__ Pixel pixels[ROWS];
    u32 group = blockIdx.x;
    u32 first_column = tiles_across.split(group) * COLUMNS, first_row = tiles_down.split(group) * ROWS;
    u32 columns = walk.group_result.value;
    source += group * walk.group_source.value;
    filter += group * (PASS == FORWARD ? columns : walk.group_source.value) * filter_row;
    if (threadIdx.x < ROWS) pixels[threadIdx.x] = walk.pixel(first_row + threadIdx.x);
    __syncthreads();

    auto fetch = [&](Stage& stage, u32 first_term) {
        u32 term = first_term + RowPanel::inner();
        Tap tap = walk.tap(term);
        stage.rows.fill([&](E* to, u32 row) {
            Pixel pixel = pixels[row];
            copy(to, source, pixel.source + tap.source, walk.reads(pixel, tap));
        });
        stage.columns.fill([&](E* to, u32 outer) {
            if constexpr (PASS == FORWARD) {
                u32 column = first_column + outer;
                copy(to, filter, column * filter_row + term, column < columns && term < walk.terms);
            } else {
                u32 column = first_column + ColumnPanel::inner();
                Tap own = walk.tap(first_term + outer);
                copy(to, filter, own.channel * filter_row + own.filter + column, column < columns && first_term + outer < walk.terms);
            }
        });
    };
    tile.multiply(PART.first(), PART.end(walk), fetch, [](const Stage&) {});

    u32 column = threadIdx.x % (COLUMNS / VEC) * VEC;
    if (first_column + column >= columns) return;
    u32 rows = min(ROWS, walk.pixels - first_row);
#pragma unroll 2
    for (u32 row = threadIdx.x / (COLUMNS / VEC); row < rows; row += THREADS / (COLUMNS / VEC)) {
        PART.finish(EPILOGUE, tile.total<VEC>(row, column), pixels[row].result, group * columns + first_column + column);
    }
}

#else

KERNEL(BOUNDS) conv_gemm_filter_grad(const E* x, const E* y, T* partials, Walk walk, u32 split_pixels, int bias_grad,
                                     Divisor tiles_across, Divisor tiles_down, Divisor groups) {
    await_earlier_kernels();
    __shared__ Tile tile;
    __shared__ T bias_shares[THREADS];
    u32 split = blockIdx.x;
    u32 first_column = tiles_across.split(split) * COLUMNS, first_row = tiles_down.split(split) * ROWS, group = groups.split(split);
    u32 rows = walk.group_result.value, channels = groups.value * rows;
    u32 first = split * split_pixels, end = min(first + split_pixels, walk.pixels);
    x += group * walk.group_source.value;
    y += group * rows;

    u32 own_row = first_row + RowPanel::inner();
    Tap tap = walk.tap(first_column + ColumnPanel::inner());
    auto fetch = [&](Stage& stage, u32 first_pixel) {
        stage.rows.fill([&](E* to, u32 i) { copy(to, y, (first_pixel + i) * channels + own_row, own_row < rows && first_pixel + i < end); });
        stage.columns.fill([&](E* to, u32 i) {
            Pixel pixel = walk.pixel(first_pixel + i);  // A split is whole stages, so this is not the next split's.
            copy(to, x, pixel.source + tap.source, walk.reads(pixel, tap));
        });
    };
    constexpr int BIAS_SHARES = THREADS / ROWS;
    bool sums_bias = bias_grad && first_column == 0;
    T bias_share = 0;
    tile.multiply(first, end, fetch, [&](const Stage& stage) {
        if (!sums_bias) return;
        T sum = 0;
#pragma unroll
        for (int i = 0; i < TERMS; i += BIAS_SHARES) sum += widen(stage.rows.at[i + threadIdx.x / ROWS][threadIdx.x % ROWS]);
        bias_share += sum;
    });

    T* out = partials_of(partials, split, channels, group * rows + first_row, walk);
    u32 column = threadIdx.x % COLUMNS, tile_rows = min(ROWS, rows - first_row);
    if (first_column + column < walk.terms) {
#pragma unroll 4
        for (u32 row = threadIdx.x / COLUMNS; row < tile_rows; row += THREADS / COLUMNS) {
            out[row * (walk.terms + 1) + first_column + column] = tile.total<1>(row, column)[0];
        }
    }
    if (!sums_bias) return;
    bias_shares[threadIdx.x] = bias_share;
    __syncthreads();
    if (threadIdx.x >= tile_rows) return;
    for (int i = 1; i < BIAS_SHARES; i++) bias_share += bias_shares[i * ROWS + threadIdx.x];
    out[threadIdx.x * (walk.terms + 1) + walk.terms] = bias_share;
}

#endif
