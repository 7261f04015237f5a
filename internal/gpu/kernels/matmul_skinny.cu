// A few rows of float32 times a half-precision B, which is read once, as it lies, and widened in registers.
//
// A thread sums ROWS rows by COLS columns over its share of K. With ALONG_K it reads VEC neighbours along
// K from each column, and otherwise VEC neighbouring columns. ALIGNED says that these are whole vectors.
#include "matmul.cuh"

constexpr int THREADS = 256, WARPS = THREADS / 32, VEC = 8;
constexpr int COLS = ALONG_K ? 4 : VEC;
// So many lanes of a warp take different columns. The others take different parts of K.
constexpr int LANES_ACROSS = ALONG_K ? 1 : 4, WARP_COLS = LANES_ACROSS * COLS;

// read gives VEC elements that lie a stride apart, with zeros for all but the first count.
template <class S> INLINE Vec<S, VEC> read(const S* from, i64 stride, i64 count) {
    if constexpr (ALIGNED) return load_if<VEC>(count > 0, from);
    Vec<S, VEC> v;
#pragma unroll
    for (int i = 0; i < VEC; i++) v[i] = i < count ? from[i * stride] : S{};
    return v;
}

// add_products takes every parts-th step of K. Rows past the last repeat it, and are never stored.
INLINE void add_products(T (&sums)[ROWS][COLS], const TA* a, const TB* b, const Problem& p, int rows, i64 cols, int part, int parts) {
    if constexpr (ALONG_K) {
        constexpr int AHEAD = ROWS < 8 ? 2 : 1;
#pragma unroll 1
        for (i64 first = part * VEC; first < p.k; first += AHEAD * parts * VEC) {
            Vec<TB, VEC> held[AHEAD][COLS];
#pragma unroll
            for (int n = 0; n < AHEAD * COLS; n++) {
                const i64 k = first + n / COLS * parts * VEC;
                held[n / COLS][n % COLS] = read(b + k * p.b.row + n % COLS * p.b.col, p.b.row, n % COLS < cols ? p.k - k : 0);
            }
#pragma unroll
            for (int n = 0; n < AHEAD * ROWS; n++) {
                const int i = n % ROWS;
                const i64 k = first + n / ROWS * parts * VEC;
                const Vec<TA, VEC> x = read(a + min(i, rows - 1) * p.a.row + k * p.a.col, p.a.col, p.k - k);
#pragma unroll
                for (int e = 0; e < COLS * VEC; e++) sums[i][e % COLS] += x[e / COLS] * widen(held[n / ROWS][e % COLS][e / COLS]);
            }
        }
    } else {
        constexpr int AHEAD = ROWS < 8 ? 8 : 4;
#pragma unroll 1
        for (i64 first = part; first < p.k; first += AHEAD * parts) {
            Vec<TB, VEC> held[AHEAD];
#pragma unroll
            for (int n = 0; n < AHEAD; n++) held[n] = read(b + (first + n * parts) * p.b.row, p.b.col, first + n * parts < p.k ? cols : 0);
#pragma unroll
            for (int n = 0; n < AHEAD * ROWS; n++) {
                const int i = n % ROWS;
                const i64 k = first + n / ROWS * parts;
                const T x = k < p.k ? a[min(i, rows - 1) * p.a.row + k * p.a.col] : 0;
#pragma unroll
                for (int j = 0; j < COLS; j++) sums[i][j] += x * widen(held[n / ROWS][j]);
            }
        }
    }
}

// A team of warps, a power of two, shares K for the same columns. Blocks with the same columns run together, so that B comes from L2.
KERNEL(THREADS) matmul_skinny(const TA* a, const TB* b, TC* c, const void* bias, const void* residual, T alpha,
                              const __grid_constant__ Problem p, Divisor tiles_across, Divisor tiles_down, int team) {
    await_earlier_kernels();
    __shared__ T of_warp[WARPS][ROWS][WARP_COLS];
    u32 batch = blockIdx.x;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, block_cols = WARPS / team * WARP_COLS;
    const i64 top = i64(tiles_down.split(batch)) * ROWS, left = i64(tiles_across.split(batch)) * block_cols;
    const i64 own_left = left + warp / team * WARP_COLS + lane % LANES_ACROSS * COLS;
    const int rows = min(p.m - top, i64(ROWS));

    T sums[ROWS][COLS] = {};
    add_products(sums, a + p.start(p.a, batch) + top * p.a.row, b + p.start(p.b, batch) + own_left * p.b.col, p, rows, p.n - own_left,
                 (warp % team * 32 + lane) / LANES_ACROSS, team * 32 / LANES_ACROSS);
#pragma unroll
    for (int n = 0; n < ROWS * COLS; n++) {
        T sum = sums[n / COLS][n % COLS];
#pragma unroll
        for (int step = 16; step >= LANES_ACROSS; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
        if (lane < LANES_ACROSS) of_warp[warp][n / COLS][lane * COLS + n % COLS] = sum;
    }
    __syncthreads();

#pragma unroll 1
    for (int n = threadIdx.x; n < rows * block_cols; n += THREADS) {
        const int i = n / block_cols, j = n % block_cols;
        const i64 row = top + i, col = left + j;
        if (col >= p.n) continue;
        T v = 0;
        for (int member = 0; member < team; member++) v += of_warp[j / WARP_COLS * team + member][i][j % WARP_COLS];
        v *= alpha;
        if (p.bias_kind) v += read_side(bias, p.bias_kind, col);
        if (p.residual_kind) v += read_side(residual, p.residual_kind, p.start(p.residual, batch) + row * p.residual.row + col * p.residual.col);
        if (p.activation) v = activate(p.activation, v, 0);
        TC* out = c + p.start(p.c, batch) + row * p.c.row + col * p.c.col;
        *out = p.accumulates ? v + *out : v;
    }
}
