// The second stage of a filter gradient, which adds up the splits in a fixed order.

// A block takes 32 sums, and each of its warps a share of their splits. Partials
// are laid out as partials_of says. The bias may be null.
KERNEL(1024) conv_add_splits(const Wide<T>* partials, T* filter, T* bias, u32 sums, u32 splits, Divisor terms_and_bias,
                             Divisor padded_inputs, Divisor padded_outputs, Divisor columns, u32 inputs, u32 outputs,
                             Vec<u32, 4> strides, int accumulate, int accumulate_bias) {
    await_earlier_kernels();
    constexpr int BATCH = 8;
    __shared__ Wide<T> shares[32][32];
    u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
    u32 at = blockIdx.x * 32 + lane, channel = at, term = terms_and_bias.split(channel);
    bool is_bias = term == terms_and_bias.value - 1, wanted = at < sums && (bias || !is_bias);

    Wide<T> sum = 0;
    for (u32 first = warp; wanted && first < splits; first += BATCH * warps) {
        Wide<T> batch[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) batch[i] = first + i * warps < splits ? partials[u64(first + i * warps) * sums + at] : 0;
#pragma unroll
        for (int i = 0; i < BATCH; i++) sum += batch[i];
    }
    shares[warp][lane] = sum;
    __syncthreads();
    if (warp != 0 || !wanted) return;
    for (u32 i = 1; i < warps; i++) sum += shares[i][lane];

    u32 input = padded_inputs.split(term), column = columns.split(term), output = padded_outputs.split(channel);
    if (input >= inputs || output >= outputs) return;
    channel = channel * outputs + output;
    T* out = is_bias ? bias + channel : filter + (channel * strides[0] + input * strides[1] + term * strides[2] + column * strides[3]);
    if (is_bias ? accumulate_bias : accumulate) sum += widen(*out);
    *out = convert<T>(sum);
}
