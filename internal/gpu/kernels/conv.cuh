// What the convolutions share. E is the type of the elements, and T that of the sums.

#include "program.cuh"

typedef ELEMENT E;

enum Pass { FORWARD, INPUT_GRAD, FILTER_GRAD };
enum Activation { IDENTITY, RELU };

// activate holds all the other activations, so that the choice of one compiles nothing; see convDefines.
__noinline__ T activate(T x, int activation) {
    T in[] = {x}, out[] = {x};
    switch (activation) { ACTIVATIONS }
    return out[0];
}

// EXPRESSION, if it is defined, is code that takes the place of the activation. Its scalars start at 1.
#ifndef EXPRESSION
#define EXPRESSION
#define EXPRESSION_INPUTS 0
#define SCALARS 1
#define SCALAR_PARAMETERS
#define SCALAR_NAMES
#endif

#define EPILOGUE_PARAMETERS E* result, const E* bias, const E* residual, int activation, int accumulate SCALAR_PARAMETERS
#define EPILOGUE Epilogue{result, bias, residual, activation, accumulate, {1 SCALAR_NAMES}}

// An Epilogue turns sums into elements of the result. Its bias and residual may be null.
struct Epilogue {
    E* result;
    const E *bias, *residual;
    int activation, accumulate;
    T scalars[SCALARS];

    template <int N> static INLINE void add(Vec<T, N>& sums, const E* from) {
        Vec<T, N> terms = convert_all<T>(load<N>(from));
#pragma unroll
        for (int i = 0; i < N; i++) sums[i] += terms[i];
    }

    // finish stores N channels of a pixel, which begins at an offset in the result.
    template <int N, class Index> INLINE void finish(Vec<T, N> sums, Index pixel, Index channel) const {
        Index at = pixel + channel;
        if (bias) add(sums, bias + channel);
        if (EXPRESSION_INPUTS < 2 && residual) add(sums, residual + at);
        if constexpr (EXPRESSION_INPUTS > 0) {
            const Vec<E, N> second = EXPRESSION_INPUTS < 2 ? Vec<E, N>{} : load<N>(residual + at);
#pragma unroll
            for (int i = 0; i < N; i++) {
                const T in[] = {sums[i], widen(second[i])};
                T out[1];
                EXPRESSION
                sums[i] = out[0];
            }
        } else if (activation == RELU) {
#pragma unroll
            for (int i = 0; i < N; i++) sums[i] = sums[i] <= 0 ? 0 : sums[i];
        } else if (activation != IDENTITY) {
#pragma unroll
            for (int i = 0; i < N; i++) sums[i] = activate(sums[i], activation);
        }
        if (accumulate) add(sums, result + at);
        store(result + at, convert_all<E>(sums));
    }
};

// A WalkAxis says that tap t of position p reads the source at p * stride + origin + t * step.
struct WalkAxis {
    Divisor positions, taps;
    u32 extent, stride, origin, step;
    u32 source_step, result_step, filter_step;
};

// A Pixel is where a position's first tap reads, and where its result goes.
// Coordinates in the padding wrap around, and so do their offsets.
struct alignas(16) Pixel { u32 y, x, source, result; };

// A Tap is a term of the sum, as steps from a Pixel and from the start of a filter.
struct Tap { u32 y, x, source, filter, channel; };

// NOWHERE is a coordinate that is outside the source, whatever is added to it.
constexpr u32 NOWHERE = 0x60000000;

// A Walk maps the rows and terms of a product to a channels-last source; see convWalk.
struct Walk {
    WalkAxis y, x;
    Divisor group_source, group_result;  // channels in a group
    u32 pixels, terms, source_image, result_image;

    INLINE Pixel pixel(u32 i) const {
        bool exists = i < pixels;
        u32 column = x.positions.split(i), row = y.positions.split(i);
        u32 top = row * y.stride + y.origin, left = column * x.stride + x.origin;
        return {exists ? top : NOWHERE, left, i * source_image + top * y.source_step + left * x.source_step,
                i * result_image + row * y.result_step + column * x.result_step};
    }

    // tap takes terms in the order row, column, channel.
    INLINE Tap tap(u32 term) const {
        bool exists = term < terms;
        u32 channel = group_source.split(term), column = x.taps.split(term);
        u32 down = term * y.step, across = column * x.step;
        return {down, exists ? across : NOWHERE, down * y.source_step + across * x.source_step + channel,
                term * y.filter_step + column * x.filter_step, channel};
    }

    INLINE bool reads(const Pixel& p, const Tap& t) const { return p.y + t.y < y.extent && p.x + t.x < x.extent; }
};

// A filter gradient is first summed over each split of the pixels. A split's
// partial sums are [output channel][term], with the bias gradient as one more term.
INLINE T* partials_of(T* partials, u32 split, u32 channels, u32 channel, const Walk& walk) {
    return partials + (u64(split) * channels + channel) * (walk.terms + 1);
}

#define PARTS_PARAMETERS T* part_sums, u32 part_terms, u32 elements
#define PART Part{part_sums, part_terms, elements}

// A Part is the terms that fall to blockIdx.y; see termParts. Where there are several, sums is not null.
struct Part {
    T* sums;
    u32 terms, elements;

    INLINE u32 first() const { return blockIdx.y * terms; }
    INLINE u32 end(const Walk& walk) const { return min(first() + terms, walk.terms); }

    template <int N> INLINE void finish(const Epilogue& epilogue, const Vec<T, N>& values, u32 pixel, u32 channel) const {
        if (sums) store(sums + (blockIdx.y * elements + pixel + channel), values);
        else epilogue.finish(values, pixel, channel);
    }
};
