// The two halves of await_earlier_kernels, for a kernel that chooses when the next one may start.

// Before this call a kernel may read only constants, and may write nothing to global memory.
// As with await_earlier_kernels, its pointers must not be restricted.
INLINE void await_earlier_results() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Once every block has called this, or has ended, the next kernel may start. That one still waits for this one's results.
INLINE void release_later_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

INLINE u32 mixed_bits(const void* address) { return u32(reinterpret_cast<u64>(address)) ^ u32(reinterpret_cast<u64>(address) >> 32); }

template <class P, int N> INLINE u32 mixed_bits(const P (&addresses)[N]) {
    u32 bits = 0;
#pragma unroll
    for (int i = 0; i < N; i++) bits ^= mixed_bits(addresses[i]);
    return bits;
}

// settle has some addresses, or arrays of them, worked out before the wait that follows. The assembler would otherwise
// wait first, and only then read the parameters and do the arithmetic. It cannot know that the sleep has no effect.
template <class... P> INLINE void settle(const P&... addresses) {
    if ((mixed_bits(addresses) ^ ...) == 0x9e3779b9) asm volatile("nanosleep.u32 0;" ::: "memory");
}
