// A depthwise convolution of channels-last bytes. A thread takes VEC adjacent channels of one pixel.
#include "integer.cuh"

// The packed filter is [tap][channel], of ints less their zero point.
KERNEL(128) integer_depthwise(const u8* x, const u8* zero, const int* filter, EPILOGUE_PARAMETERS, const __grid_constant__ Layer l,
                              u32 taps, Divisor vectors, u32 block_pixels) {
    // A block has whole pixels, or one pixel has several blocks along y.
    u32 pixel = blockIdx.y * blockDim.x + threadIdx.x;
    const u32 channel = vectors.split(pixel) * VEC;
    const bool exists = pixel < block_pixels && blockIdx.x * block_pixels + pixel < l.pixels;
    pixel += blockIdx.x * block_pixels;
    Window window;
    window.aim(l, pixel);
    await_earlier_kernels();
    if (!exists) return;

    Epilogue<VEC> epilogue(l, channel, VEC);
    epilogue.read_factors(scale, bias);
    const Vec<float, VEC> others = epilogue.read_other(other, pixel);
    const u32 padding = padding_word(l, zero);
    const int unsigned_zero = (padding ^ l.flip) & 255;
    int sums[VEC] = {};
    constexpr int BATCH = 9;  // taps whose loads are in flight together
#pragma unroll 1
    for (u32 first = 0; first < taps; first += BATCH) {
        u32 codes[BATCH];
        Vec<int, VEC> weights[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const Tap tap(l, first + i);
            codes[i] = padding;
            if (first + i < taps && tap.is_inside(l, window)) codes[i] = *reinterpret_cast<const Word<VEC>*>(x + channel + tap.offset(l, window));
            weights[i] = load<VEC>(filter + u64(min(first + i, taps - 1)) * l.inputs + channel);
        }
#pragma unroll
        for (int i = 0; i < BATCH * VEC; i++) sums[i % VEC] += (int((codes[i / VEC] ^ l.flip) >> i % VEC * 8 & 255) - unsigned_zero) * weights[i / VEC][i % VEC];
    }
    const T scalars[] = {SCALARS(SCALAR) 0};
    epilogue.finish(sums, others, pixel, scalars, y);
}
