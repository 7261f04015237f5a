// Sums a matrix of type S over K: the gradient of a bias. Each row of blocks
// takes one stretch of K, and writes its own row of the output, of type OUT.

constexpr int THREADS = 256, WARPS = THREADS / 32;

// Lanes follow the sums, VEC to a lane, or with ALONG_K they follow K.
constexpr int GROUPS = ALONG_K ? WARPS : 32, DEPTH = THREADS / GROUPS;

KERNEL(THREADS) matmul_sum(const S* x, OUT* out, i64 length, i64 k, i64 stretch, i64 stride, i64 k_stride, bool accumulate) {
    await_earlier_kernels();
    typedef Wide<S> T;
    __shared__ T parts[DEPTH][GROUPS * VEC + 1];
    const int group = ALONG_K ? threadIdx.x / DEPTH : threadIdx.x % GROUPS;
    const int depth = ALONG_K ? threadIdx.x % DEPTH : threadIdx.x / GROUPS;
    const i64 first = i64(blockIdx.x) * GROUPS * VEC, end = min(k, (blockIdx.y + 1) * stretch);

    constexpr int UNROLL = 4;
    T sums[VEC] = {};
    if (first + group * VEC < length) {
        x += (first + group * VEC) * stride;
        for (i64 at = blockIdx.y * stretch + depth; at < end; at += UNROLL * DEPTH) {
            Vec<S, VEC> v[UNROLL];
#pragma unroll
            for (int u = 0; u < UNROLL; u++) v[u] = load<VEC>(x + (at + u * DEPTH < end ? at + u * DEPTH : at) * k_stride);
#pragma unroll
            for (int j = 0; j < VEC; j++) {
                T part = widen(v[0][j]);
#pragma unroll
                for (int u = 1; u < UNROLL; u++) part += at + u * DEPTH < end ? widen(v[u][j]) : T(0);
                sums[j] += part;
            }
        }
    }
#pragma unroll
    for (int j = 0; j < VEC; j++) parts[depth][group * VEC + j] = sums[j];
    __syncthreads();

    if (threadIdx.x >= GROUPS * VEC || first + threadIdx.x >= length) return;
    T sum = 0;
    for (int d = 0; d < DEPTH; d++) sum += parts[d][threadIdx.x];
    out += blockIdx.y * length + first + threadIdx.x;
    *out = convert<OUT>(accumulate ? sum + convert<T>(*out) : sum);
}
