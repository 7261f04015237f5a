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
