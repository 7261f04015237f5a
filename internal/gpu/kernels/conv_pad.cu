// The copy that gives an image or a filter whole, aligned vectors of channels; see padChannels.

typedef Word<BYTES> E;

constexpr int VEC = 16 / BYTES;

struct Sizes { Divisor rows, y, x, vectors; };
struct Strides { u32 group, row, y, x, channel; };

KERNEL(256) conv_pad(E* to, const E* from, u32 count, u32 rows, u32 channels, Sizes sizes, Strides strides) {
    await_earlier_kernels();
    const u32 at = blockIdx.x * 256 + threadIdx.x;
    if (at >= count) return;
    u32 group = at;
    const u32 first = sizes.vectors.split(group) * VEC, x = sizes.x.split(group), y = sizes.y.split(group), row = sizes.rows.split(group);
    from += group * strides.group + row * strides.row + y * strides.y + x * strides.x;
    Vec<E, VEC> values = {};
    if (row < rows) {
        // Every load is made, so that none waits for the one before.
        u32 words[VEC];
#pragma unroll
        for (u32 i = 0; i < VEC; i++) words[i] = from[min(first + i, channels - 1) * strides.channel];
#pragma unroll
        for (u32 i = 0; i < VEC; i++) values[i] = first + i < channels ? words[i] : 0;
    }
    store(to + at * VEC, values);
}
