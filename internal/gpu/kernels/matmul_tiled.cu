// A matrix product for any strides and any epilogue, without tensor cores.
#include "matmul.cuh"

constexpr int TILE_M = 64, TILE_N = 128, TILE_K = 16, THREADS = 256;
constexpr int ROWS = TILE_M / (THREADS / 32), COLS = TILE_N / 32;  // of one thread

// A Panel carries LINES rows of A, or columns of B, from memory to a tile.
// Neighbouring threads follow whichever stride is 1.
template <class S, int LINES> struct Panel {
    static constexpr int COUNT = LINES * TILE_K / THREADS;
    const S* next;
    i64 step, advance;
    int line, k, line_step, k_step, lines_left;
    S held[COUNT];

    INLINE Panel(const S* p, i64 line_stride, i64 k_stride, i64 first, i64 lines) {
        const bool along_k = k_stride == 1;
        line = along_k ? threadIdx.x / TILE_K : threadIdx.x % LINES;
        k = along_k ? threadIdx.x % TILE_K : threadIdx.x / LINES;
        line_step = along_k ? THREADS / TILE_K : 0;
        k_step = along_k ? 0 : THREADS / LINES;
        lines_left = min(lines - first, i64(LINES));
        next = p + (first + line) * line_stride + k * k_stride;
        step = line_step * line_stride + k_step * k_stride;
        advance = TILE_K * k_stride;
    }

    INLINE void fetch(i64 k_left) {
        const int depth = min(k_left, i64(TILE_K));
#pragma unroll
        for (int i = 0; i < COUNT; i++) held[i] = line + i * line_step < lines_left && k + i * k_step < depth ? next[i * step] : S{};
        next += advance;
    }

    INLINE void put(T (*tile)[LINES + 4]) const {
#pragma unroll
        for (int i = 0; i < COUNT; i++) tile[k + i * k_step][line + i * line_step] = convert<T>(held[i]);
    }
};

KERNEL(THREADS) matmul_tiled(const TA* a, const TB* b, TC* c, const void* bias, const void* residual, void* aux,
                             T alpha, const Problem p, Divisor tiles_across, Divisor tiles_down) {
    __shared__ alignas(16) T tile_a[TILE_K][TILE_M + 4];
    __shared__ T tile_b[TILE_K][TILE_N + 4];
    u32 batch = blockIdx.x;
    const i64 left = i64(tiles_across.split(batch)) * TILE_N, top = i64(tiles_down.split(batch)) * TILE_M;
    const int lane = threadIdx.x % 32, first_row = threadIdx.x / 32 * ROWS;
    Panel<TA, TILE_M> panel_a(a + p.start(p.a, batch), p.a.row, p.a.col, top, p.m);
    Panel<TB, TILE_N> panel_b(b + p.start(p.b, batch), p.b.col, p.b.row, left, p.n);

    // Summing in stretches keeps the rounding error of a long K small.
    constexpr int STRETCH = 1024;
    T sums[ROWS * COLS] = {};
    panel_a.fetch(p.k);
    panel_b.fetch(p.k);
    for (i64 done = 0; done < p.k;) {
        T part[ROWS * COLS] = {};
        do {
            panel_a.put(tile_a);
            panel_b.put(tile_b);
            __syncthreads();
            done += TILE_K;
            panel_a.fetch(p.k - done);
            panel_b.fetch(p.k - done);
#pragma unroll 4
            for (int k = 0; k < TILE_K; k++) {
                const Vec<T, ROWS> x = load<ROWS>(&tile_a[k][first_row]);
#pragma unroll
                for (int j = 0; j < COLS; j++) {
                    const T y = tile_b[k][lane + 32 * j];
#pragma unroll
                    for (int i = 0; i < ROWS; i++) part[i * COLS + j] += x[i] * y;
                }
            }
            __syncthreads();
        } while (done < p.k && done % STRETCH != 0);
#pragma unroll
        for (int i = 0; i < ROWS * COLS; i++) sums[i] += part[i];
    }

    c += p.start(p.c, batch);
    const i64 residual_start = p.start(p.residual, batch);
#pragma unroll 1
    for (int i = 0; i < ROWS * COLS; i++) {
        const i64 row = top + first_row + i / COLS, col = left + lane + 32 * (i % COLS);
        if (row >= p.m) break;
        const bool inside = col < p.n;
        const i64 aux_at = (batch * p.m + row) * p.aux_stride + col;
        T v = sums[i] * alpha;
        if (inside && p.bias_kind) v += read_side(bias, p.bias_kind, col);
        if (inside && p.residual_kind) v += read_side(residual, p.residual_kind, residual_start + row * p.residual.row + col * p.residual.col);
        if (p.saves && p.aux_kind == MASK) {
            // A warp holds 32 neighbours, and a mask's rows are padded to whole tiles.
            const u32 bits = __ballot_sync(~0u, !(v <= T(0)));
            if (lane == 0) static_cast<u32*>(aux)[aux_at / 32] = bits;
        }
        if (!inside) continue;
        if (p.saves && p.aux_kind == LIKE_A) static_cast<TA*>(aux)[aux_at] = convert<TA>(v);
        if (p.saves && p.aux_kind == LIKE_C) static_cast<TC*>(aux)[aux_at] = convert<TC>(v);
        if (p.activation) v = activate(p.activation, v, p.aux_kind && !p.saves ? read_side(aux, p.aux_kind, aux_at) : T(0));
        TC* out = c + row * p.c.row + col * p.c.col;
        *out = convert<TC>(p.accumulates ? v + convert<T>(*out) : v);
    }
}
