// The second stage of a convolution whose terms were cut into Parts. It adds them in a fixed order.

#include "conv.cuh"

KERNEL(256) conv_add_parts(EPILOGUE_PARAMETERS, const T* sums, u32 parts, u32 elements, Divisor channels) {
    await_earlier_kernels();
    const u32 at = blockIdx.x * 256 + threadIdx.x;
    if (at >= elements) return;
    Vec<T, 1> sum = {};
#pragma unroll 8
    for (u32 part = 0; part < parts; part++) sum[0] += sums[part * elements + at];
    u32 pixel = at;
    const u32 channel = channels.split(pixel);
    EPILOGUE.finish(sum, at - channel, channel);
}
