// Prepares the rows of a block product's first operand: it normalises them if asked, converts them, and pads them with zeros.
#include "block_element.cuh"
#include "overlap.cuh"

constexpr int THREADS = 512;

// Rows mirrors blockRows.
struct Rows {
    int type, out_type, columns, stride;  // the stride is the result's, and a multiple of 8
    int in_lane_order, counters;
    float epsilon;

    // source is the column from which the i-th of 8 results comes. The tensor cores pair a lane's weights with every
    // fourth pair of columns. In lane order, those pairs are the lane's 32 columns of the step; see block_format.cuh.
    INLINE int source(int at, int i) const { return in_lane_order ? at / 128 * 128 + at % 128 / 4 + i / 2 * 32 + i % 2 : at + i; }

    // read gives zeros past the row's end.
    INLINE Vec<float, 8> read(const void* p, int of_type, i64 start, int at) const {
        Vec<float, 8> x;
        if (columns % 2 == 0 && source(at, 7) < columns) {
            const auto read_pairs = [&](auto* row) {
#pragma unroll
                for (int i = 0; i < 8; i += 2) {
                    const auto pair = load<2>(row + source(at, i));
                    x[i] = widen(pair[0]), x[i + 1] = widen(pair[1]);
                }
            };
            if (of_type == FLOAT32) read_pairs(static_cast<const float*>(p) + start);
            else if (of_type == FLOAT16) read_pairs(static_cast<const f16*>(p) + start);
            else read_pairs(static_cast<const bf16*>(p) + start);
            return x;
        }
#pragma unroll
        for (int i = 0; i < 8; i++) x[i] = source(at, i) < columns ? from_element(read_bits(p, of_type, start + source(at, i)), of_type) : 0;
        return x;
    }
};

// The blocks along x take a row each. Without a norm, those along y share it out. The kernel also clears counters for the product.
KERNEL(THREADS) block_prepare(const void* a, const float* norm, void* out, u32* counters, const Rows rows) {
    __shared__ float squares[THREADS / 32];
    release_later_kernels();
    await_earlier_results();
    const i64 start = i64(blockIdx.x) * rows.columns;
    const int first = 8 * (blockIdx.y * THREADS + threadIdx.x);
    Vec<float, 8> x = rows.read(a, rows.type, start, first), weights;
    float factor = 1;
    if (norm) {
        weights = rows.read(norm, FLOAT32, 0, first);
        float sum = 0;
        for (int at = first; at < rows.stride; at += 8 * THREADS) {
            const Vec<float, 8> y = at == first ? x : rows.read(a, rows.type, start, at);
#pragma unroll
            for (int i = 0; i < 8; i++) sum += y[i] * y[i];
        }
        sum = warp_sum(sum);
        if (threadIdx.x % 32 == 0) squares[threadIdx.x / 32] = sum;
        __syncthreads();
        factor = rsqrtf(warp_sum(threadIdx.x % 32 < THREADS / 32 ? squares[threadIdx.x % 32] : 0.0f) / rows.columns + rows.epsilon);
    }
    for (int at = first; at < rows.stride; at += 8 * THREADS * gridDim.y) {
        if (at > first) x = rows.read(a, rows.type, start, at);
        if (norm) {
            if (at > first) weights = rows.read(norm, FLOAT32, 0, at);
#pragma unroll
            for (int i = 0; i < 8; i++) x[i] = x[i] * factor * weights[i];
        }
        write_vector(out, rows.out_type, i64(blockIdx.x) * rows.stride + at, x);
    }
    if (blockIdx.x == 0 && blockIdx.y == 0) {
        for (int i = threadIdx.x; i < rows.counters; i += THREADS) counters[i] = 0;
    }
}
