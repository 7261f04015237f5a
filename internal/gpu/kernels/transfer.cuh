// Hopper's transfers that need no tensor map. Addresses of the type u32 are those of shared memory.

#include "hopper.cuh"

// copy_bytes starts to copy a multiple of 16 bytes between aligned addresses.
INLINE void copy_bytes(u32 to, const void* from, u32 bytes, u32 barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
}

// in_block gives the address of the same shared memory in a block of the cluster.
INLINE u32 in_block(u32 own, u32 block) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(own) : "r"(block));
    return own;
}

// send_vector stores 16 bytes in a block of the cluster, and counts them at a barrier there. Both addresses come from in_block.
INLINE void send_vector(u32 to, const Vec<float, 4>& v, u32 barrier) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
                 ::"r"(to), "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]), "r"(barrier) : "memory");
}

INLINE void send_float(u32 to, float x, u32 barrier) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(to), "f"(x), "r"(barrier) : "memory");
}

// L2 is coherent, so this may be called before the kernel ahead has written the memory.
INLINE void prefetch_to_l2(const void* p) { asm volatile("prefetch.global.L2 [%0];" ::"l"(p)); }
