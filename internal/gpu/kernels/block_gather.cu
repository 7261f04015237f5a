// Widens rows of block-quantised weights, picked by index. A bad index gives zeros.
#include "block_element.cuh"
#include "block_format.cuh"
#include "gather.cuh"

constexpr int THREADS = 128;

// A thread stands in for one of the four lanes that hold a step of its row.
KERNEL(THREADS) block_gather(const u8* w, const void* indices, void* out, Fault* fault, Lookup lookup, Extent steps,
                             const __grid_constant__ Weights matrix, int type) {
    await_earlier_kernels();
    i64 i = thread_index() / 4;
    const int step = steps.split(i);
    if (i >= lookup.count.size) return;
    const int picked = lookup.position(indices, 0, i, fault);
    const Part& part = matrix.part_of_row(picked);
    const int row = max(picked, 0) - part.first_row, lane = row % 8 * 4 + threadIdx.x % 4;
    with_format(part.format, [&](auto weights) {
        weights.fetch(w, part, row / TILE_ROWS, step, lane);
#pragma unroll
        for (int q = 0; q < 8; q++) {
            const int column = step * STEP_COLUMNS + weights.column(lane, q);
            const Vec<float, 4> values = picked < 0 ? Vec<float, 4>{} : row % TILE_ROWS < 8 ? weights.quad(0, q) : weights.quad(1, q);
            const i64 at = i * matrix.columns + column;
            if (matrix.columns % 4 == 0) {
                if (column < matrix.columns) write_vector(out, type, at, values);
            } else {
#pragma unroll 1
                for (int j = 0; j < min(4, matrix.columns - column); j++) {
                    write_element(out, type, at + j, j == 0 ? values[0] : j == 1 ? values[1] : j == 2 ? values[2] : values[3]);
                }
            }
        }
    });
}
