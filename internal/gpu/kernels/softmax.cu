// Softmax and its logarithm, over rows.

#include "row.cuh"

KERNEL(MOST_THREADS) softmax(const T* x, T* y, i64 rows, i64 length, int lanes, int logarithm) {
    await_earlier_kernels();
    Row row(blockIdx.x, rows, length, lanes);
    if (logarithm) {
        Exponentials e(row, x, true);
        Real largest = e.largest, log_sum = log1p(e.sum);
        e.map(row, x, y, [=](Real v, i64) { return v - largest - log_sum; });
    } else {
        Exponentials e(row, x);
        Real largest = e.largest, scale = 1 / e.sum;
        e.map(row, x, y, [=](Real v, i64) { return exp(v - largest) * scale; });
    }
}

KERNEL(MOST_THREADS) softmax_grad(T* dx, const T* y, const T* dy, i64 rows, i64 length, int lanes, int logarithm) {
    await_earlier_kernels();
    Row row(blockIdx.x, rows, length, lanes);
    Chunk values, grads;
    i64 last = -1;
    double total = 0;
    for (i64 chunk = row.first_chunk(); chunk < row.length; chunk += row.chunk_step()) {
        last = chunk, values = row.read(y, chunk, 0), grads = row.read(dy, chunk, 0);
        Real part = 0;
#pragma unroll
        for (int i = 0; i < Chunk::SIZE; i++) part += grads[i] * (logarithm ? 1 : values[i]);
        total += part;
    }
    Real sum = group_sum(Real(total), lanes);
    for (i64 chunk = last; chunk >= 0; chunk -= row.chunk_step()) {
        if (chunk != last) values = row.read(y, chunk, 0), grads = row.read(dy, chunk, 0);
        if (logarithm) {
#pragma unroll
            for (int i = 0; i < Chunk::SIZE; i++) grads[i] -= exp(values[i]) * sum;
        } else {
#pragma unroll
            for (int i = 0; i < Chunk::SIZE; i++) grads[i] = values[i] * (grads[i] - sum);
        }
        row.write(dx, chunk, grads);
    }
}
