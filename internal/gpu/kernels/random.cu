// Uniform random numbers, as op.Random defines them.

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

KERNEL(256) random_fill(const State* state, float* out, i64 length) {
    i64 first = 4 * thread_index();
    if (first >= length) return;
    Vec<u32, 4> words = philox(state->seed, state->counter + first / 4);
    Vec<float, 4> values;
#pragma unroll
    for (int i = 0; i < 4; i++) values[i] = (words[i] >> 8) * 0x1p-24f;
    // The descriptor says nothing of alignment.
    if (first + 4 <= length && u64(out) % 16 == 0) return store(out + first, values);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        if (first + i < length) out[first + i] = values[i];
    }
}

// random_advance is a launch of its own, as every block of random_fill must first have read the counter.
KERNEL(1) random_advance(State* state, i64 steps) { state->counter += steps; }
