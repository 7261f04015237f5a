// Convolutions of any size, one sum at a time. Sums are kept in double, as they can have any length.

#include "conv.cuh"
#include "group.cuh"
#include "index.cuh"

constexpr int THREADS = 256;

struct Shape {
    WindowAxis y, x;
    Extent channels, group_inputs, group_outputs;  // channels are the result's
    i64 images, inputs, outputs, filter_strides[4];

    INLINE i64 filter_at(i64 output, i64 input, i64 row, i64 column) const {
        return output * filter_strides[0] + input * filter_strides[1] + row * filter_strides[2] + column * filter_strides[3];
    }
};

// A thread takes one element of Y or, backward, of X.
KERNEL(THREADS) conv_plain(const E* source, const E* filter, EPILOGUE_PARAMETERS, Shape s, i64 elements, int backward) {
    i64 at = thread_index(), image = at;
    if (at >= elements) return;
    i64 channel = s.channels.split(image), group = channel;
    i64 member = (backward ? s.group_inputs : s.group_outputs).split(group);
    i64 column = (backward ? s.x.in : s.x.out).split(image), row = (backward ? s.y.in : s.y.out).split(image);
    i64 height = backward ? s.y.out.size : s.y.in.size, width = backward ? s.x.out.size : s.x.in.size;
    i64 depth = backward ? s.outputs : s.inputs, terms = backward ? s.group_outputs.size : s.group_inputs.size;
    i64 filter_step = backward ? s.filter_strides[0] : s.filter_strides[1];

    double sum = 0;
    for (i64 i = 0; i < s.y.size; i++) {
        i64 y = backward ? s.y.reader(row, i) : s.y.source(row, i);
        for (i64 j = 0; j < s.x.size && within(y, height); j++) {
            i64 x = backward ? s.x.reader(column, j) : s.x.source(column, j);
            if (!within(x, width)) continue;
            const E* values = source + ((image * height + y) * width + x) * depth + group * terms;
            const E* weights = filter + (backward ? s.filter_at(group * terms, member, i, j) : s.filter_at(channel, 0, i, j));
#pragma unroll 1
            for (i64 k = 0; k < terms; k++) sum += widen(values[k]) * widen(weights[k * filter_step]);
        }
    }
    EPILOGUE.finish(Vec<T, 1>{T(sum)}, at - channel, channel);
}

// A block takes one element of the filter's gradient at a time or, after those, of the bias's.
KERNEL(THREADS) conv_plain_filter_grad(const E* x, const E* y, E* filter, E* bias, Shape s, i64 weights, int accumulate, int accumulate_bias) {
    for (i64 at = blockIdx.x; at < weights + (bias ? s.outputs : 0); at += gridDim.x) {
        bool is_bias = at >= weights;
        i64 tap = is_bias ? at - weights : at, output = s.channels.split(tap), input = s.group_inputs.split(tap), group = output;
        s.group_outputs.split(group);
        i64 i = divide_wide(tap, s.x.size), j = tap - i * s.x.size;

        double sum = 0;
        for (i64 pixel = threadIdx.x; pixel < s.images * s.y.out.size * s.x.out.size; pixel += THREADS) {
            i64 image = pixel, column = s.x.source(s.x.out.split(image), j), row = s.y.source(s.y.out.split(image), i);
            T grad = widen(y[pixel * s.outputs + output]);
            if (is_bias) {
                sum += grad;
            } else if (within(row, s.y.in.size) && within(column, s.x.in.size)) {
                sum += grad * widen(x[((image * s.y.in.size + row) * s.x.in.size + column) * s.inputs + group * s.group_inputs.size + input]);
            }
        }
        sum = group_sum(sum, THREADS);
        if (threadIdx.x != 0) continue;
        E* out = is_bias ? bias + output : filter + s.filter_at(output, input, i, j);
        if (is_bias ? accumulate_bias : accumulate) sum += widen(*out);
        *out = convert<E>(sum);
    }
}
