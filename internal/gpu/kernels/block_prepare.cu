// Prepares the rows of a block product's first operand: it normalises them if asked, converts them from TA to TO, and pads them with zeros.
//
// wgmma pairs a lane's weights with every fourth pair of a step's columns. IN_LANE_ORDER moves the lane's
// own 32 columns to those places; see block_format.cuh. RUN is the number of adjacent elements in a load.
#include "overlap.cuh"

constexpr int THREADS = 256, EACH = 16, SPAN = EACH * THREADS;

// Rows mirrors blockRows.
struct Rows {
    int columns, stride;  // the stride is the result's, and a multiple of 8
    int counters;
    float epsilon;

    // read returns the elements for a thread's results in a span, with zeros past the row's end. They are two vectors of 8.
    template <class S> INLINE Vec<S, EACH> read(const S* row, u32 span) const {
        Vec<S, RUN> runs[EACH / RUN];
#pragma unroll
        for (int i = 0; i < EACH; i += RUN) {
            const u32 at = span + 8 * (i / 8 * THREADS + threadIdx.x);
            const int column = IN_LANE_ORDER ? at / 128 * 128 + at % 128 / 4 + i % 8 / 2 * 32 + i % 2 : at + i % 8;
            runs[i / RUN] = load_if<RUN>(column < columns, row + column);
        }
        Vec<S, EACH> x;
        memcpy(&x, runs, sizeof(x));
        return x;
    }
};

// The blocks along x take a row each. Without a norm, those along y share it out. The kernel also clears counters for the product.
// It is held to 64 registers, so that it fits beside the products before and after it.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
block_prepare(const TA* a, const float* norm, TO* out, u32* counters, const Rows rows) {
    __shared__ float squares[THREADS / 32];
    const int first = blockIdx.y * SPAN;
    a += i64(blockIdx.x) * rows.columns;
    out += i64(blockIdx.x) * rows.stride;
    release_later_kernels();
    if (norm && blockIdx.x == 0 && 32 * threadIdx.x < rows.columns) asm volatile("prefetch.global.L2 [%0];" ::"l"(norm + 32 * threadIdx.x));
    await_earlier_results();
    Vec<TA, EACH> x = rows.read(a, first);
    Vec<float, EACH> weights;
    float factor = 1;
    if (norm) {
        weights = rows.read(norm, first);
        float sum = 0;
        Vec<TA, EACH> y = x;
#pragma unroll 1
        for (int at = first;; y = rows.read(a, at)) {
#pragma unroll
            for (int i = 0; i < EACH; i++) sum += widen(y[i]) * widen(y[i]);
            if ((at += SPAN) >= rows.stride) break;
        }
        sum = warp_sum(sum);
        if (threadIdx.x % 32 == 0) squares[threadIdx.x / 32] = sum;
        __syncthreads();
        sum = 0;
#pragma unroll
        for (int i = 0; i < THREADS / 32; i++) sum += squares[i];
        factor = rsqrtf(__fdividef(sum, rows.columns) + rows.epsilon);
    }
#pragma unroll 1
    for (int at = first; at < rows.stride;) {
#pragma unroll
        for (int i = 0; i < EACH; i += 8) {
            Vec<float, 8> values;
#pragma unroll
            for (int j = 0; j < 8; j++) values[j] = norm ? widen(x[i + j]) * factor * weights[i + j] : widen(x[i + j]);
            if (const int to = at + i * THREADS + 8 * threadIdx.x; to < rows.stride) store(out + to, convert_all<TO>(values));
        }
        if ((at += SPAN * gridDim.y) >= rows.stride) break;
        x = rows.read(a, at);
        if (norm) weights = rows.read(norm, at);
    }
    if (blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x < rows.counters) counters[threadIdx.x] = 0;
}
