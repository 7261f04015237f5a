// Any quantised convolution, at any size and alignment. A thread takes the two
// channels of a pixel that share a byte in 4 bits.
#include "index.cuh"
#include "quantized.cuh"

struct Problem {
    WindowAxis y, x;
    Extent group_outputs;
    i64 group_inputs, input_blocks, filter_blocks, outputs, output_blocks, bias_strides[4];
    int x_code, w_code, y_code, residual_code, x_zero, y_zero, residual_zero, low, high;
};

INLINE int convolve(const void* x, const void* w, int w_zero, const Problem& p, i64 image, i64 channel, i64 row, i64 column) {
    i64 group = channel;
    p.group_outputs.split(group);
    const i64 plane = p.y.in.size * p.x.in.size, taps = p.y.size * p.x.size;
    int sum = 0;
    for (i64 down = 0; down < p.y.size; down++) {
        for (i64 across = 0; across < p.x.size; across++) {
            const i64 from_row = p.y.source(row, down), from_column = p.x.source(column, across);
            if (!within(from_row, p.y.in.size) || !within(from_column, p.x.in.size)) continue;
            const i64 pixel = image * p.input_blocks * plane + from_row * p.x.in.size + from_column;
            const i64 tap = channel * p.filter_blocks * taps + down * p.x.size + across;
#pragma unroll 1
            for (u64 i = 0, input = group * p.group_inputs; i < p.group_inputs; i++, input++) {
                sum += (read_code(x, p.x_code, (pixel + input / LANES * plane) * LANES + input % LANES) - p.x_zero) *
                       (read_code(w, p.w_code, (tap + i / LANES * taps) * LANES + i % LANES) - w_zero);
            }
        }
    }
    return sum;
}

KERNEL(256) quantized_plain(const void* x, const void* w, void* y, const int* bias, const void* residual, const float* multipliers,
                            float residual_scale, Fault* fault,
                            const __grid_constant__ Problem p, const __grid_constant__ Zeros zeros, i64 threads) {
    if (thread_index() >= threads) return;
    i64 image = thread_index() / (LANES / 2);
    const i64 column = p.x.out.split(image), row = p.y.out.split(image);
    const i64 blocks = zeros.count / LANES, block = zeros.first / LANES + image % blocks;
    image /= blocks;
    const int first_lane = threadIdx.x % (LANES / 2) * 2;
    const i64 at = (((image * p.output_blocks + block) * p.y.out.size + row) * p.x.out.size + column) * LANES + first_lane;

    u32 nibbles = 0;
#pragma unroll 1
    for (int i = 0; i < 2; i++) {
        const i64 channel = block * LANES + first_lane + i, *strides = p.bias_strides;
        int value = p.y_zero;
        if (channel < p.outputs) {
            int sum = convolve(x, w, zeros.of[channel - zeros.first], p, image, channel, row, column);
            bool wrapped = bias && add_wraps(sum, bias[image * strides[0] + channel * strides[1] + row * strides[2] + column * strides[3]]);
            const int extra = residual ? read_code(residual, p.residual_code, at + i) - p.residual_zero : 0;
            if (p.y_code == INT32) {
                wrapped |= add_wraps(sum, extra);
                value = max(sum, p.low);
            } else {
                float v = __fmul_rn(sum, multipliers[channel]);
                if (residual) v = __fadd_rn(v, __fmul_rn(extra, residual_scale));
                value = fminf(fmaxf(rintf(v) + p.y_zero, p.low), p.high);
            }
            if (wrapped) fault->raise(SUM_OVERFLOW, 0, 0);
        }
        if (p.y_code == INT32) static_cast<int*>(y)[at + i] = value;
        else if (p.y_code == UINT4) nibbles |= value << 4 * i;
        else static_cast<u8*>(y)[at + i] = value;
    }
    if (p.y_code == UINT4) static_cast<u8*>(y)[at / 2] = nibbles;
}
