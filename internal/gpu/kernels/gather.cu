// Gathers blocks of words, whatever their type. A bad index gives zeros.

#include "gather.cuh"

constexpr int THREADS = 256;

typedef Word<WORD_BYTES> W;

// A thread takes BATCH words of the output. Their indices, and then their values, are in flight together.
KERNEL(THREADS) gather(const W* data, const void* indices, W* out, Fault* fault, Lookup lookup, Extent block, i64 words) {
    await_earlier_kernels();
    i64 first = i64(blockIdx.x) * (BATCH * THREADS) + threadIdx.x, starts[BATCH], positions[BATCH];
#pragma unroll
    for (int b = 0; b < BATCH; b++) {
        i64 outer = min(first + b * THREADS, words - 1), word = block.split(outer), i = lookup.count.split(outer);
        starts[b] = outer * lookup.length * block.size + word;
        positions[b] = lookup.read(indices, outer, i);
    }
#pragma unroll
    for (int b = 0; b < BATCH; b++) positions[b] = lookup.resolve(positions[b], fault);
    W values[BATCH];
#pragma unroll
    for (int b = 0; b < BATCH; b++) values[b] = positions[b] < 0 ? W{} : data[starts[b] + positions[b] * block.size];
#pragma unroll
    for (int b = 0; b < BATCH; b++) {
        if (first + b * THREADS < words) out[first + b * THREADS] = values[b];
    }
}

// For blocks of one word: a block of threads copies one outer position's data,
// a whole number of vectors, to shared memory, where scattered reads are cheap.
KERNEL(2 * THREADS) gather_staged(const uint4* data, const void* indices, W* out, Fault* fault,
                                  Lookup lookup, int vectors) {
    extern __shared__ uint4 staged[];
    data += i64(blockIdx.x) * vectors;
    out += blockIdx.x * lookup.count.size;
#pragma unroll 4
    for (int i = threadIdx.x; i < vectors; i += 2 * THREADS) staged[i] = data[i];
    __syncthreads();
    for (i64 first = threadIdx.x; first < lookup.count.size; first += BATCH * 2 * THREADS) {
        i64 index[BATCH];
#pragma unroll
        for (int b = 0; b < BATCH; b++) index[b] = lookup.read(indices, blockIdx.x, min(first + b * 2 * THREADS, lookup.count.size - 1));
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            i64 at = lookup.resolve(index[b], fault), i = first + b * 2 * THREADS;
            if (i < lookup.count.size) out[i] = at < 0 ? W{} : reinterpret_cast<const W*>(staged)[at];
        }
    }
}
