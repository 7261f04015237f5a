// The gradients of LayerNorm and RMSNorm.
//
// A block stays on one piece of many rows, so each thread sums the same columns
// of the weight's and the bias's gradients. The blocks leave their shares, as
// [block][2][length], for norm_conclude to add up in order.

#include "norm.cuh"

// warm brings a thread's part of a later row as far as L2: the sums leave no registers to load it into.
INLINE void warm(const Piece& piece, const T* rows) {
#pragma unroll
    for (int i = 0; i < Chunk::SIZE; i += VEC) {
        if (piece.has(i)) asm volatile("prefetch.global.L2 [%0];" ::"l"(rows + piece.row.start + piece.chunk + piece.row.offset(i)));
    }
}

// share adds up the sums of the block's groups, whose first has this piece.
INLINE void share(const Shape& s, Chunk& sums, Real* to, i64 index) {
    __shared__ Real staged[Chunk::SIZE * GRAD_THREADS];
    const int width = s.lanes * Chunk::SIZE;
    const Row row(0, 1, 0, s.lanes);
    __syncthreads();
#pragma unroll
    for (int v = 0; v < HELD; v++) store(staged + row.index * width + row.first_chunk() + row.offset(v * VEC), sums.vectors[v]);
    __syncthreads();
#pragma unroll 1
    for (int column = threadIdx.x; column < width && index * width + column < s.length; column += blockDim.x) {
        Real sum = 0;
#pragma unroll 1
        for (int at = column; at < blockDim.x * Chunk::SIZE; at += width) sum += staged[at];
        to[index * width + column] = sum;
    }
}

KERNEL(GRAD_THREADS) norm_grad(const T* __restrict__ x, const void* __restrict__ weights, const T* __restrict__ grad, T* dx, Real* shares,
                               const Moments* merged, Shape s, Real epsilon, i64 turns, i64 sharers, int accumulate) {
    i64 sharer = blockIdx.x;
    const i64 index = s.pieces.split(sharer);
    Chunk weight = Piece(s, sharer, index).parameter(s, weights, 1), weight_grad = {}, bias_grad = {};
#pragma unroll 1
    for (i64 turn = sharer; turn < turns; turn += sharers) {
        const Piece piece(s, turn, index), next(s, turn + sharers, index);
        Moments m = piece.known(merged);
        Chunk dy = piece.read(grad);
        warm(next, x), warm(next, grad);
        if (accumulate) warm(piece, dx);
        Chunk d = piece.deviations(s, x, m, merged);
        if (!merged) measure(s, m, d, dy, weight);
        if (piece.row.length == 0) continue;
        const Real scale = inverse_deviation(s, m, epsilon), part = 1 / Real(s.length);
        const Real shift = s.rms ? 0 : m.sum * part, slope = m.dot * scale * part;
#pragma unroll
        for (int i = 0; i < Chunk::SIZE; i++) {
            const Real unit = d[i] * scale;
            weight_grad[i] += dy[i] * unit, bias_grad[i] += dy[i];
            d[i] = scale * (dy[i] * weight[i] - shift - unit * slope);
        }
        if (accumulate) {
            Chunk old = piece.read(dx);
#pragma unroll
            for (int i = 0; i < Chunk::SIZE; i++) d[i] += old[i];
        }
        piece.row.write(dx, piece.chunk, d);
    }
    if (!shares) return;
    share(s, weight_grad, shares + 2 * sharer * s.length, index);
    share(s, bias_grad, shares + (2 * sharer + 1) * s.length, index);
}

template <class W> INLINE void write_total(void* vector, i64 column, Real total, bool accumulate) {
    W& to = static_cast<W*>(vector)[column];
    to = convert<W>(accumulate ? widen(to) + total : total);
}

// norm_conclude has threads along x for columns, and along y for shares. Blocks along y take the weight and the bias.
KERNEL(1024) norm_conclude(const Real* __restrict__ shares, void* weight_grad, void* bias_grad, Shape s, int sharers, int accumulates) {
    __shared__ Real parts[1024];
    void* vector = blockIdx.y ? bias_grad : weight_grad;
    if (!vector) return;
    const i64 column = thread_index();
    Real total = 0;
    if (column < s.length) {
#pragma unroll 8
        for (int i = threadIdx.y; i < sharers; i += blockDim.y) total += shares[(2 * i + blockIdx.y) * s.length + column];
    }
    parts[threadIdx.y * blockDim.x + threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.y != 0 || column >= s.length) return;
#pragma unroll 8
    for (int i = 1; i < blockDim.y; i++) total += parts[i * blockDim.x + threadIdx.x];
    if (s.wide_weights) write_total<Real>(vector, column, total, accumulates >> blockIdx.y & 1);
    else write_total<T>(vector, column, total, accumulates >> blockIdx.y & 1);
}
