// The moments of rows that are too long for one block's registers.

#include "norm.cuh"

// norm_pieces measures one piece in each block. Forward, grad is null.
KERNEL(LONG_LANES) norm_pieces(const T* __restrict__ x, const void* __restrict__ weights, const T* __restrict__ grad, Moments* of_pieces, Shape s) {
    i64 turn = blockIdx.x;
    const i64 index = s.pieces.split(turn);
    const Piece piece(s, turn, index);
    Moments m = {};
    Chunk dy = {}, weight = {};
    if (grad) dy = piece.read(grad), weight = piece.parameter(s, weights, 1);
    Chunk d = piece.deviations(s, x, m, false);
    measure(s, m, d, dy, weight);
    if (threadIdx.x == 0) of_pieces[blockIdx.x] = m;
}

// norm_merge takes one row in each block.
KERNEL(LONG_LANES) norm_merge(const Moments* __restrict__ of_pieces, Moments* merged, Shape s) {
    constexpr i64 PIECE = LONG_LANES * Chunk::SIZE;
    of_pieces += blockIdx.x * s.pieces.size;
    auto count = [&](i64 i) { return double(min(s.length - i * PIECE, PIECE)); };
    double mean = 0;
#pragma unroll 1
    for (i64 i = threadIdx.x; i < s.pieces.size; i += blockDim.x) mean += count(i) * of_pieces[i].mean;
    mean = Real(group_sum(mean, blockDim.x) / s.length);
    Vec<double, 4> sums = {};
#pragma unroll 1
    for (i64 i = threadIdx.x; i < s.pieces.size; i += blockDim.x) {
        const Moments m = of_pieces[i];
        const double apart = m.mean - mean;
        sums[0] += m.squares + count(i) * apart * apart, sums[1] += m.sum, sums[2] += m.dot + m.sum * apart;
    }
    sums = group_sum(sums, blockDim.x);
    if (threadIdx.x == 0) merged[blockIdx.x] = {Real(mean), Real(sums[0]), Real(sums[1]), Real(sums[2])};
}
