// Convolutions with one input channel in each group. Vectors need one output channel in each too.

#include "conv_strip.cuh"

// A thread takes VEC channels of LANE_PIXELS pixels. The filter is [tap][output channel].
KERNEL(THREADS) conv_depthwise(const E* source, const E* filter, EPILOGUE_PARAMETERS, Walk walk, Divisor vectors) {
    await_earlier_kernels();
    u32 first = blockIdx.x * THREADS + threadIdx.x, channel = vectors.split(first) * VEC;
    first *= LANE_PIXELS;
    if (first >= walk.pixels) return;
    source += walk.group_result.divide(channel) * walk.group_source.value;
    filter += channel * walk.group_source.value;
    Pixel pixels[LANE_PIXELS];
#pragma unroll
    for (int p = 0; p < LANE_PIXELS; p++) pixels[p] = walk.pixel(first + p);

    Vec<T, VEC> sums[LANE_PIXELS] = {};
    for (u32 term = 0; term < walk.terms; term++) {
        Tap tap = walk.tap(term);
        Vec<E, VEC> weights = load<VEC>(filter + (tap.filter + tap.channel)), inputs[LANE_PIXELS];
#pragma unroll
        for (int p = 0; p < LANE_PIXELS; p++) {
            inputs[p] = load_if<VEC>(walk.reads(pixels[p], tap), source + (pixels[p].source + tap.source));
        }
#pragma unroll
        for (int i = 0; i < LANE_PIXELS * VEC; i++) sums[i / VEC][i % VEC] += widen(inputs[i / VEC][i % VEC]) * widen(weights[i % VEC]);
    }
#pragma unroll
    for (int p = 0; p < LANE_PIXELS; p++) {
        if (first + p < walk.pixels) EPILOGUE.finish(sums[p], pixels[p].result, channel);
    }
}

KERNEL(THREADS) conv_depthwise_filter_grad(const E* x, const E* y, T* partials, Walk walk, u32 split_pixels, u32 channels,
                                           Divisor term_strips, Divisor channel_strips) {
    await_earlier_kernels();
    Strip strip(term_strips, channel_strips);
    u32 channel = strip.first_channel + channel_lane() * VEC;
    u32 end = channel < channels ? min((strip.split + 1) * split_pixels, walk.pixels) : 0;
    x += walk.group_result.divide(channel);
    for (u32 at = strip.split * split_pixels + pixel_lane(); at < end; at += PIXEL_LANES) {
        Pixel pixel = walk.pixel(at);
        Vec<E, VEC> grads = load<VEC>(y + (at * channels + channel)), inputs[STRIP_TERMS];
#pragma unroll
        for (int term = 0; term < STRIP_TERMS; term++) {
            Tap tap = walk.tap(strip.first_term + term);
            inputs[term] = load_if<VEC>(walk.reads(pixel, tap), x + (pixel.source + tap.source));
        }
#pragma unroll
        for (int term = 0; term < STRIP_TERMS; term++) {
            bool is_bias = strip.first_term + term == walk.terms;
#pragma unroll
            for (int i = 0; i < VEC; i++) strip.sums[term][i] += (is_bias ? 1 : widen(inputs[term][i])) * widen(grads[i]);
        }
    }
    strip.write(partials, channels, walk);
}
