// A small quantised layer in one launch: floats to codes, the convolution, and codes to pooled floats.
// A block of threads takes one image, so a barrier is all that a stage needs to see the results of the one before.
#include "quantized_recode.cuh"
#include "quantized_warp.cuh"

// The input and the outputs may each be null, which leaves that part out.
KERNEL(512) quantized_layer(Block* x, const Terms* terms, const uint4* filter, OUTPUT_PARAMETERS, const __grid_constant__ Problem p,
                            const float* input, float input_scale, float input_zero, const __grid_constant__ Recoding before,
                            float* output, float* dense_output, float output_scale, float output_zero, const __grid_constant__ Recoding after) {
    await_earlier_kernels();
#pragma unroll 1
    for (u32 i = threadIdx.x; input && i < before.image_items; i += blockDim.x) {
        RecodingItem<X_BITS>(before, blockIdx.x * before.image_items + i).to_codes(input, x, input_scale, input_zero);
    }
    __syncthreads();

    const u32 image_start = blockIdx.x * p.image_runs.value, end_run = image_start + p.image_runs.value;
#pragma unroll 1
    for (u32 tile = threadIdx.x / 32;; tile += blockDim.x / 32) {
        u32 pixel_tile = tile;
        const u32 first_channel = p.channel_tiles.split(pixel_tile) * SLICES * 16, first_run = image_start + pixel_tile * RUNS;
        if (first_run >= end_run) break;
        convolve(x, terms, filter, y, bias, residual, multipliers, residual_scale, fault, p, first_channel, first_run, end_run);
    }
    __syncthreads();

#pragma unroll 1
    for (u32 i = threadIdx.x; output && i < after.image_items; i += blockDim.x) {
        RecodingItem<Y_BITS>(after, blockIdx.x * after.image_items + i).to_floats(output, dense_output, y, output_scale, output_zero);
    }
}
