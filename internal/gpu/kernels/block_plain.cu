// A block product of a few rows in float32, without tensor cores.
//
// A block takes a tile of the weights, or in a gated product one of each part, and ROWS rows of A.
// Its warps share out the steps. A is float32, and is padded to whole steps.
#include "block_epilogue.cuh"
#include "block_format.cuh"

constexpr int WARPS = 8;

KERNEL(32 * WARPS) block_plain(const u8* w, const float* a, const __grid_constant__ Weights matrix, Divisor row_groups, EPILOGUE_PARAMETERS) {
    __shared__ float partial[2][WARPS][ROWS][TILE_ROWS];
    await_earlier_kernels();
    const Epilogue epilogue = EPILOGUE;
    u32 tile = blockIdx.x;
    const int top = row_groups.split(tile) * ROWS, rows = min(ROWS, output.m - top), warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const Part& first = matrix.part_of_tile(tile);
    const i64 stride = i64(matrix.steps) * STEP_COLUMNS;
    tile -= first.first_tile;
#pragma unroll 1
    for (int side = 0; side <= output.gated; side++) {
        const Part& part = (&first)[side];
        float sums[ROWS][2] = {};
        with_format(part.format, [&](auto weights) {
#pragma unroll 1
            for (int step = warp; step < matrix.steps; step += WARPS) {
                weights.fetch(w, part, tile, step, lane);
#pragma unroll
                for (int q = 0; q < 8; q++) {
                    const Vec<float, 4> values[] = {weights.quad(0, q), weights.quad(1, q)};
#pragma unroll
                    for (int i = 0; i < ROWS; i++) {
                        Vec<float, 4> x = {};
                        if (i < rows) x = load<4>(a + (top + i) * stride + step * STEP_COLUMNS + weights.column(lane, q));
#pragma unroll
                        for (int j = 0; j < 8; j++) sums[i][j % 2] += x[j / 2] * values[j % 2][j / 2];
                    }
                }
            }
        });
#pragma unroll
        for (int i = 0; i < 2 * ROWS; i++) {
            float sum = sums[i / 2][i % 2];
            sum += __shfl_xor_sync(~0u, sum, 1);
            sum += __shfl_xor_sync(~0u, sum, 2);
            if (lane % 4 == 0) partial[side][warp][i / 2][lane / 4 + i % 2 * 8] = sum;
        }
    }
    __syncthreads();
    const int i = threadIdx.x / TILE_ROWS, j = threadIdx.x % TILE_ROWS, row = tile * TILE_ROWS + j;
    if (i >= rows || row >= first.rows) return;
    float sum = 0, second = 0;
#pragma unroll
    for (int k = 0; k < WARPS; k++) sum += partial[0][k][i][j], second += partial[output.gated][k][i][j];
    epilogue.write(top + i, first.first_row + row, epilogue.apply(sum, second, epilogue.fetch(top + i, first.first_row + row)));
}
