// Max pooling of a half type, with no argmax. It compares two channels at a time, without widening them.

constexpr int THREADS = 256, VEC = 8, BATCH = 3;  // rows and columns whose loads are in flight together

constexpr u32 LEAST = same_type<T, f16> ? 0xfc00fc00 : 0xff80ff80;  // two of −∞

struct Axis {
    Divisor positions;
    u32 extent, size, stride, pad, dilation;
};

INLINE u32 larger(u32 a, u32 b) {
    if constexpr (same_type<T, f16>) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

// A thread takes VEC channels of one pixel. Coordinates in the padding wrap around.
KERNEL(THREADS) pool_max(const uint4* x, uint4* y, Axis down, Axis across, Divisor vectors, u32 threads) {
    const u32 at = blockIdx.x * THREADS + threadIdx.x;
    u32 image = at;
    const u32 vector = vectors.split(image), left = across.positions.split(image) * across.stride - across.pad;
    const u32 top = down.positions.split(image) * down.stride - down.pad;
    await_earlier_kernels();
    if (at >= threads) return;
    uint4 best = {LEAST, LEAST, LEAST, LEAST};
#pragma unroll 1
    for (u32 first_row = 0; first_row < down.size; first_row += BATCH) {
#pragma unroll 1
        for (u32 first_column = 0; first_column < across.size; first_column += BATCH) {
            uint4 values[BATCH * BATCH];
#pragma unroll
            for (int t = 0; t < BATCH * BATCH; t++) {
                const u32 i = first_row + t / BATCH, j = first_column + t % BATCH, row = top + i * down.dilation, column = left + j * across.dilation;
                values[t] = {LEAST, LEAST, LEAST, LEAST};
                if (i < down.size && j < across.size && row < down.extent && column < across.extent) {
                    values[t] = x[((image * down.extent + row) * across.extent + column) * vectors.value + vector];
                }
            }
#pragma unroll
            for (const uint4& v : values) best = {larger(best.x, v.x), larger(best.y, v.y), larger(best.z, v.z), larger(best.w, v.w)};
        }
    }
    y[at] = best;
}
