// A quantised convolution of any geometry, with one tile for each warp.
#include "quantized_warp.cuh"

constexpr int WARPS = 4;

KERNEL(32 * WARPS) quantized_mma(const Block* __restrict__ x, const Terms* terms, const uint4* __restrict__ filter, OUTPUT_PARAMETERS,
                                 const __grid_constant__ Problem p) {
    u32 pixel_tile = blockIdx.x;
    const u32 first_channel = p.channel_tiles.split(pixel_tile) * SLICES * 16, first_run = (pixel_tile * WARPS + threadIdx.x / 32) * RUNS;
    if (first_run < p.runs) convolve(x, terms, filter, y, bias, residual, multipliers, residual_scale, fault, p, first_channel, first_run, p.runs);
}
