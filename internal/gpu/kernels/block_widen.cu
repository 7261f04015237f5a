// Widens a panel of one part's rows, so that a float product can read it.
#include "block_element.cuh"
#include "block_format.cuh"

constexpr int THREADS = 256;

// A warp takes one step of one tile. The panel's stride is a multiple of 8.
KERNEL(THREADS) block_widen(const u8* w, void* panel, const Part part, int first_tile, int rows, int stride, int type, Divisor steps) {
    await_earlier_kernels();
    u32 tile = thread_index() / 32;
    const int step = steps.split(tile), lane = threadIdx.x % 32;
    if (tile * TILE_ROWS >= rows) return;
    with_format(0, [&](auto weights) {
        weights.fetch(w, part, first_tile + tile, step, lane);
        const auto write = [&](auto* to) {
            constexpr int RUN = decltype(weights)::FLOATS ? 4 : 8;  // adjacent columns
#pragma unroll
            for (int i = 0; i < 64; i += RUN) {
                const int r = i / 32, q = i % 32 / 4, row = tile * TILE_ROWS + lane / 4 + 8 * r, column = step * STEP_COLUMNS + weights.column(lane, q);
                Vec<float, RUN> values;
#pragma unroll
                for (int j = 0; j < RUN; j++) values[j] = weights.quad(r, q + j / 4)[j % 4];
                if (row < rows && column < stride) write_vector(to, sizeof(*to) == 4 ? FLOAT32 : BFLOAT16, i64(row) * stride + column, values);
            }
        };
        if (type == FLOAT32) write(static_cast<float*>(panel));
        else write(static_cast<bf16*>(panel));
    });
}
