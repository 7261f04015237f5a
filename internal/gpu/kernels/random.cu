// Uniform random numbers, as op.Random defines them.

#include "philox.cuh"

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
