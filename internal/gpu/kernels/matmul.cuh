// What the products without tensor cores share. Their epilogue is chosen at run
// time, so each set of types compiles only once.
//
// TA, TB and TC are the operands' types. ACTIVATIONS holds the cases of a
// switch, each the code of an epilogue's program.
#include "program.cuh"

constexpr int MAX_BATCH_RANK = 6;

struct Matrix {
    i64 row, col, batch[MAX_BATCH_RANK];
};

// The types that a side operand may have.
enum Kind { ABSENT, LIKE_A, LIKE_C, MASK, LIKE_B };

struct Problem {
    i64 m, n, k, batch_rank, batch[MAX_BATCH_RANK];
    Matrix a, b, c, residual;
    i64 aux_stride, bias_kind, residual_kind, aux_kind, activation, saves, accumulates;

    INLINE i64 start(const Matrix& matrix, u32 index) const {
        i64 offset = 0;
#pragma unroll
        for (int axis = MAX_BATCH_RANK - 1; axis >= 0; axis--) {
            if (axis >= batch_rank) continue;
            offset += index % u32(batch[axis]) * matrix.batch[axis];
            index /= u32(batch[axis]);
        }
        return offset;
    }
};

INLINE T read_side(const void* p, i64 kind, i64 at) {
    if (kind == MASK) return static_cast<const u8*>(p)[at / 8] >> at % 8 & 1;
    if (!same_type<TA, TB> && kind == LIKE_B) return convert<T>(static_cast<const TB*>(p)[at]);
    return kind == LIKE_A ? convert<T>(static_cast<const TA*>(p)[at]) : convert<T>(static_cast<const TC*>(p)[at]);
}

__device__ __noinline__ T activate(int activation, T sum, T aux) {
    const T in[] = {sum, 0, 0, aux};
    T out[1] = {sum};
    switch (activation) { ACTIVATIONS }
    return out[0];
}
