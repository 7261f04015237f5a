// LayerNorm and RMSNorm.

#include "norm.cuh"

KERNEL(MOST_THREADS) norm_forward(const T* x, const void* weights, const void* biases, T* y, const Moments* merged, Shape s, Real epsilon) {
    await_earlier_kernels();
    i64 turn = blockIdx.x;
    const i64 index = s.pieces.split(turn);
    const Piece piece(s, turn, index);
    Moments m = piece.known(merged);
    Chunk d = piece.deviations(s, x, m, merged);
    if (!merged) {
#pragma unroll
        for (int i = 0; i < Chunk::SIZE; i++) m.squares += d[i] * d[i];
        m.squares = group_sum(m.squares, s.lanes);
    }
    const Real scale = inverse_deviation(s, m, epsilon);
    Chunk weight = piece.parameter(s, weights, 1), bias = piece.parameter(s, biases, 0);
#pragma unroll
    for (int i = 0; i < Chunk::SIZE; i++) d[i] = d[i] * scale * weight[i] + bias[i];
    piece.row.write(y, piece.chunk, d);
}
