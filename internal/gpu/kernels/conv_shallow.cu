// Convolutions whose sums have few terms, as in a network's first layer. Moving
// Y is their cost, so a block lays out its pixels' patches and then passes over Y once.

#include "conv_strip.cuh"

constexpr int PIXELS = 4 * PIXEL_LANES;

// lay_out writes the terms of PIXELS pixels, from first_term on. The term after the last is 1, for the bias gradient.
INLINE void lay_out(T (*patches)[PIXELS], const E* x, const Walk& walk, u32 first_pixel, u32 first_term, u32 terms) {
    constexpr int BATCH = 5, SHARES = THREADS / PIXELS;
    Pixel pixel = walk.pixel(first_pixel + threadIdx.x % PIXELS);
    for (u32 batch = threadIdx.x / PIXELS; batch < terms; batch += BATCH * SHARES) {
        T values[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            u32 term = first_term + batch + i * SHARES;
            Tap tap = walk.tap(term);
            values[i] = walk.reads(pixel, tap) ? widen(x[pixel.source + tap.source]) : T(term == walk.terms);
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            if (batch + i * SHARES < terms) patches[batch + i * SHARES][threadIdx.x % PIXELS] = values[i];
        }
    }
}

// The walk's filter steps are the filter's own strides, and so are the two here.
KERNEL(THREADS) conv_shallow(const E* x, const E* filter, EPILOGUE_PARAMETERS, Walk walk, u32 output_stride, u32 input_stride,
                             Divisor channel_strips) {
    await_earlier_kernels();
    __shared__ Vec<T, 4> patches[MOST_TERMS][PIXEL_LANES], weights[MOST_TERMS][CHANNEL_LANES];
    u32 strip = blockIdx.x, first_channel = channel_strips.split(strip) * CHANNELS, channels = walk.group_result.value;
#pragma unroll 2
    for (u32 term = threadIdx.x / CHANNELS; term < walk.terms; term += THREADS / CHANNELS) {
        Tap tap = walk.tap(term);
        u32 i = threadIdx.x % CHANNELS, channel = min(first_channel + i, channels - 1);
        weights[term][i / 4][i % 4] = widen(filter[channel * output_stride + tap.channel * input_stride + tap.filter]);
    }
    lay_out(reinterpret_cast<T(*)[PIXELS]>(patches), x, walk, strip * PIXELS, 0, walk.terms);
    __syncthreads();

    Vec<T, 4> sums[4] = {};
#pragma unroll 3
    for (u32 term = 0; term < walk.terms; term++) {
        Vec<T, 4> inputs = load<4>(patches[term][pixel_lane()].at), weight = load<4>(weights[term][channel_lane()].at);
#pragma unroll
        for (int i = 0; i < 16; i++) sums[i / 4][i % 4] += inputs[i / 4] * weight[i % 4];
    }
    u32 channel = first_channel + channel_lane() * 4;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        u32 pixel = strip * PIXELS + pixel_lane() * 4 + i;
        if (pixel < walk.pixels && channel < channels) EPILOGUE.finish(sums[i], pixel * channels, channel);
    }
}

#define BOUNDS THREADS, sizeof(T) == 4 ? 3 : 1

KERNEL(BOUNDS) conv_shallow_filter_grad(const E* x, const E* y, T* partials, Walk walk, u32 split_pixels, u32 channels,
                                        Divisor term_strips, Divisor channel_strips) {
    await_earlier_kernels();
    __shared__ Vec<T, 4> patches[STRIP_TERMS][PIXEL_LANES];
    Strip strip(term_strips, channel_strips);
    u32 channel = strip.first_channel + channel_lane() * 4;
    u32 end = min((strip.split + 1) * split_pixels, walk.pixels);
    for (u32 first = strip.split * split_pixels; first < end; first += PIXELS) {
        Vec<E, 4> grads[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            u32 pixel = first + pixel_lane() * 4 + i;
            grads[i] = load_if<4>(pixel < end && channel < channels, y + (pixel * channels + channel));
        }
        lay_out(reinterpret_cast<T(*)[PIXELS]>(patches), x, walk, first, strip.first_term, STRIP_TERMS);
        __syncthreads();
#pragma unroll
        for (int term = 0; term < STRIP_TERMS; term++) {
            Vec<T, 4> inputs = load<4>(patches[term][pixel_lane()].at);
#pragma unroll
            for (int i = 0; i < 16; i++) strip.sums[term][i % 4] += inputs[i / 4] * widen(grads[i / 4][i % 4]);
        }
        __syncthreads();
    }
    strip.write(partials, channels, walk);
}
