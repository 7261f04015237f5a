// Folds over a group of adjacent threads, in a fixed order.

template <class V> INLINE V exchange(V x, int step) { return __shfl_xor_sync(~0u, x, step); }

template <class V, int N> INLINE Vec<V, N> exchange(Vec<V, N> x, int step) {
#pragma unroll
    for (int i = 0; i < N; i++) x[i] = exchange(x[i], step);
    return x;
}

template <class V, int N> INLINE Vec<V, N> operator+(Vec<V, N> a, const Vec<V, N>& b) {
#pragma unroll
    for (int i = 0; i < N; i++) a[i] += b[i];
    return a;
}

// group_fold gives each thread the fold of its group's values. Groups have a
// power of two of lanes, and all the threads of a block make the call together.
template <class V, class Fold> INLINE V group_fold(V x, int lanes, Fold fold) {
    __shared__ V of_warp[32];
    if (lanes < 32) {
#pragma unroll 1
        for (int step = lanes / 2; step > 0; step /= 2) x = fold(x, exchange(x, step));
        return x;
    }
#pragma unroll
    for (int step = 16; step > 0; step /= 2) x = fold(x, exchange(x, step));
    if (lanes == 32) return x;
    int warp = threadIdx.x / 32, warps = lanes / 32;
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[warp] = x;
    __syncthreads();
    x = of_warp[(warp & -warps) + (threadIdx.x & (warps - 1))];
#pragma unroll 1
    for (int step = warps / 2; step > 0; step /= 2) x = fold(x, exchange(x, step));
    return x;
}

template <class V> INLINE V group_sum(V x, int lanes) {
    return group_fold(x, lanes, [](V a, V b) { return a + b; });
}

// group_max passes over NaN.
template <class V> INLINE V group_max(V x, int lanes) {
    return group_fold(x, lanes, [](V a, V b) { return fmax(a, b); });
}
