// Folds over a group of adjacent threads, in a fixed order.

// group_fold gives each thread the fold of its group's values. Groups have a
// power of two of lanes, and all the threads of a block make the call together.
template <class V, class Fold> INLINE V group_fold(V x, int lanes, Fold fold) {
    __shared__ V of_warp[32];
    for (int step = min(lanes, 32) / 2; step > 0; step /= 2) x = fold(x, __shfl_xor_sync(~0u, x, step));
    if (lanes <= 32) return x;
    int warp = threadIdx.x / 32, warps = lanes / 32;
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[warp] = x;
    __syncthreads();
    x = of_warp[(warp & -warps) + (threadIdx.x & (warps - 1))];
    for (int step = warps / 2; step > 0; step /= 2) x = fold(x, __shfl_xor_sync(~0u, x, step));
    return x;
}

template <class V> INLINE V group_sum(V x, int lanes) {
    return group_fold(x, lanes, [](V a, V b) { return a + b; });
}

// group_max passes over NaN.
template <class V> INLINE V group_max(V x, int lanes) {
    return group_fold(x, lanes, [](V a, V b) { return fmax(a, b); });
}
