// The generator of op.Philox.

struct State { u64 seed, counter; };

INLINE Vec<u32, 4> philox(u64 seed, u64 counter) {
    Vec<u32, 4> c = {u32(counter), u32(counter >> 32), 0, 0};
    u32 k0 = seed, k1 = seed >> 32;
#pragma unroll
    for (int round = 0; round < 10; round++) {
        u64 p0 = u64(0xD2511F53u) * c[0], p1 = u64(0xCD9E8D57u) * c[2];
        c = {u32(p1 >> 32) ^ c[1] ^ k0, u32(p1), u32(p0 >> 32) ^ c[3] ^ k1, u32(p0)};
        k0 += 0x9E3779B9u;
        k1 += 0xBB67AE85u;
    }
    return c;
}
