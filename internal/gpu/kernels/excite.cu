// A squeeze-and-excitation block of a half type, on Hopper. A cluster takes an image, and each of its blocks a slice of the channels.
//
// A block pools its slice, and sends every block its terms of the hidden sums. Each adds those up in the same order,
// works out the gates of its own channels, and scales them. A thread keeps its first KEPT pixels in registers,
// and reads any others again. HIDDEN_VEC divides the number of hidden values.
#include "overlap.cuh"
#include "program.cuh"
#include "transfer.cuh"

typedef ELEMENT E;

constexpr int VEC = 8, MOST_LANES = 8;

struct Problem {
    Divisor vectors;  // in a slice; the last block may have fewer
    u32 pixels, channels, hidden;
    u32 pixel_lanes, lane_bits;  // A vector is pooled by so many threads, and a channel summed by 2^lane_bits.
    u32 squeeze_pitch;  // in vectors. It is odd, which spreads a column over the banks.
    u32 weights_at, pooled_at, inbox_at, slice_at, hidden_at;  // in shared memory, after the barriers and the squeezing weights
    u32 last_batch;  // the first of a thread's pixels in it
    u32 constant, hard_gate;
    float per_pixel;
    float least;  // of a hidden value: 0 for ReLU
};

INLINE float at_least(float x, float least) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(least));
    return x;
}

INLINE u32 load_element_if(bool wanted, const E* from) {
    u32 bits = 0;
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.u16 %0, [%1]; }" : "+r"(bits) : "l"(from), "r"(int(wanted)));
    return bits;
}

INLINE float element(const uint4& vector, int i) { return widen(E{u16((&vector.x)[i / 2] >> i % 2 * 16)}); }

INLINE float activate(float x, float least) {
    T in[] = {x}, out[] = {x};
    ACTIVATION
    return at_least(out[0], least);
}

// The loops below load a batch before they use any of it, as a block has too few warps to hide one load after another.

// dot takes every step-th vector of N elements, from the first up to the end.
template <int N> INLINE float dot(const E* weights, const float* values, u32 first, u32 step, u32 end) {
    constexpr int BATCH = 4;
    float sums[BATCH] = {};
#pragma unroll 1
    for (u32 at = first; at < end; at += BATCH * step) {
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            const u32 own = at + b * step < end ? at + b * step : at;
            const Vec<E, N> w = load<N>(weights + own * N);
            const Vec<float, N> v = load<N>(values + own * N);
            float sum = sums[b];
#pragma unroll
            for (int i = 0; i < N; i++) sum += widen(w[i]) * v[i];
            if (b == 0 || own != at) sums[b] = sum;
        }
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// sum_of_column adds up every step-th row, from the first up to the end.
INLINE float sum_of_column(const float* column, u32 pitch, u32 first, u32 step, u32 end) {
    constexpr int BATCH = 8;
    float sums[2] = {};
#pragma unroll 1
    for (u32 row = first; row < end; row += BATCH * step) {
#pragma unroll
        for (int b = 0; b < BATCH; b++) sums[b % 2] += row + b * step < end ? column[(row + b * step) * pitch] : 0;
    }
    return sums[0] + sums[1];
}

INLINE float sum_of_lanes(float x, u32 lanes) {
#pragma unroll
    for (int step = MOST_LANES / 2; step > 0; step /= 2) {
        const float other = __shfl_xor_sync(~0u, x, step);
        x += step < lanes ? other : 0;
    }
    return x;
}

// The biases may be null. Clusters lie along x, and images along y.
KERNEL(BOUNDS) excite(const E* x, const E* squeeze, const E* squeeze_bias, const E* weights, const E* bias, E* y,
                      float slope, float offset, const __grid_constant__ Problem p) {
    extern __shared__ __align__(128) u8 memory[];
    release_later_kernels();
    const u32 weights_barrier = shared_address(memory), inbox_barrier = weights_barrier + 8, blocks = gridDim.x;
    E *own_squeeze = reinterpret_cast<E*>(memory + 16), *own_weights = reinterpret_cast<E*>(memory + p.weights_at);
    float *pooled = reinterpret_cast<float*>(memory + p.pooled_at), *inbox = reinterpret_cast<float*>(memory + p.inbox_at);
    float *slice = reinterpret_cast<float*>(memory + p.slice_at), *hidden = reinterpret_cast<float*>(memory + p.hidden_at);
    const u32 width = p.vectors.value * VEC, first_channel = blockIdx.x * width, channels = min(width, p.channels - first_channel);

    if (!p.constant) await_earlier_results();
    if (threadIdx.x == 0) {
        barrier_init(weights_barrier, 1);
        barrier_init(inbox_barrier, 1);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        barrier_expect(weights_barrier, channels * p.hidden * 2);
        copy_bytes(shared_address(own_weights), weights + first_channel * p.hidden, channels * p.hidden * 2, weights_barrier);
        barrier_expect(inbox_barrier, blocks * p.hidden * 4);
    }
    u32 pixel_lane = threadIdx.x;
    const u32 vector = p.vectors.split(pixel_lane);
    const bool has_vector = pixel_lane < p.pixel_lanes && vector * VEC < channels;
#pragma unroll 1
    for (u32 row = pixel_lane; has_vector && row < p.hidden; row += p.pixel_lanes) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(own_squeeze + (row * p.squeeze_pitch + vector) * VEC)),
                     "l"(squeeze + (row * p.channels + first_channel + vector * VEC)) : "memory");
    }
    const u32 lanes = 1 << p.lane_bits, channel = threadIdx.x >> p.lane_bits, lane = threadIdx.x & (lanes - 1);
    const bool has_hidden = threadIdx.x < p.hidden, has_channel = channel < channels;
    if (squeeze_bias && has_hidden) prefetch_to_l2(squeeze_bias + threadIdx.x);
    if (bias && has_channel) prefetch_to_l2(bias + first_channel + channel);
    const u64 start = (u64(blockIdx.y) * p.pixels + pixel_lane) * p.channels + first_channel + vector * VEC;
    const u32 step = p.pixel_lanes * p.channels, pixels = has_vector ? p.pixels : 0;
    x += start, y += start;
    if (blocks > 1) cluster_start();
    if (p.constant) await_earlier_results();

    const u32 hidden_bias = load_element_if(squeeze_bias && has_hidden, squeeze_bias + threadIdx.x);
    const u32 gate_bias = load_element_if(bias && has_channel, bias + first_channel + channel);
    uint4 batch[KEPT];
    const auto has_pixel = [&](u32 i) { return pixel_lane + i * p.pixel_lanes < pixels; };
    const auto load_batch = [&](u32 first) {
#pragma unroll
        for (int i = 0; i < KEPT; i++) {
            const Vec<E, VEC> values = load_if<VEC>(has_pixel(first + i), x + (first + i) * step);
            memcpy(&batch[i], &values, sizeof(values));
        }
    };
    Vec<float, VEC> sums = {};
#pragma unroll 1
    for (int first = p.last_batch; first >= 0; first -= KEPT) {  // The first batch comes last, and stays in the registers.
        load_batch(first);
#pragma unroll
        for (int i = 0; i < KEPT * VEC; i++) sums[i % VEC] += element(batch[i / VEC], i % VEC);
    }
    const u32 pooled_pitch = width + 4;  // spreads a channel's lanes over the banks
    if (has_vector) store(pooled + pixel_lane * pooled_pitch + vector * VEC, sums);
    __syncthreads();

    const float total = sum_of_lanes(sum_of_column(pooled + channel, pooled_pitch, lane, lanes, has_channel ? p.pixel_lanes : 0), lanes);
    if (has_channel && lane == 0) slice[channel] = total * p.per_pixel;
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();

    if (has_hidden) {
        float sum = dot<VEC>(own_squeeze + threadIdx.x * p.squeeze_pitch * VEC, slice, 0, 1, channels / VEC);
        if (blocks > 1) {
            const u32 slot = shared_address(inbox + blockIdx.x * p.hidden + threadIdx.x);
#pragma unroll 4
            for (u32 block = 0; block < blocks; block++) send_float(in_block(slot, block), sum, in_block(inbox_barrier, block));
            barrier_wait(inbox_barrier, 0);
            sum = sum_of_column(inbox + threadIdx.x, p.hidden, 0, 1, blocks);
        }
        hidden[threadIdx.x] = activate(sum + widen(E{u16(hidden_bias)}), p.least);
    }
    barrier_wait(weights_barrier, 0);
    __syncthreads();

    const float z = sum_of_lanes(dot<HIDDEN_VEC>(own_weights + channel * p.hidden, hidden, lane, lanes, has_channel ? p.hidden / HIDDEN_VEC : 0), lanes);
    if (has_channel && lane == 0) {
        const float biased = z + widen(E{u16(gate_bias)});
        slice[channel] = p.hard_gate ? -at_least(-at_least(biased * slope + offset, 0), -1) : quick_sigmoid(biased);
    }
    __syncthreads();

    if (!has_vector) return;
    const Vec<float, VEC> gates = load<VEC>(slice + vector * VEC);
#pragma unroll 1
    for (u32 first = 0;; load_batch(first)) {
#pragma unroll
        for (int i = 0; i < KEPT; i++) {
            Vec<float, VEC> products;
#pragma unroll
            for (int j = 0; j < VEC; j++) products[j] = element(batch[i], j) * gates[j];
            if (has_pixel(first + i)) store(y + (first + i) * step, convert_all<E>(products));
        }
        if ((first += KEPT) > p.last_batch) break;
    }
}
