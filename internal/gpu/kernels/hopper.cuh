// Hopper's asynchronous instructions. Addresses are those of shared memory.

// A TensorMap describes a tensor to the copy engine; see tensorMap.
struct alignas(64) TensorMap { u64 opaque[16]; };

INLINE u32 shared_address(const void* p) { return __cvta_generic_to_shared(p); }

INLINE void barrier_init(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// barrier_expect arrives, and makes the phase also wait for copies of so many bytes.
INLINE void barrier_expect(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// barrier_arrive arrives at the barrier in one block of the cluster.
INLINE void barrier_arrive(u32 barrier, u32 block) {
    asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [there]; }"
                 ::"r"(barrier), "r"(block) : "memory");
}

// barrier_wait returns once the phase of this parity has ended.
INLINE void barrier_wait(u32 barrier, u32 parity) {
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
                 ::"r"(barrier), "r"(parity) : "memory");
}

// cluster_start waits for the cluster's threads, and shows them the barriers that were made.
INLINE void cluster_start() {
    asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// cluster_end keeps a block's shared memory alive while the others may still reach it.
INLINE void cluster_end() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

// copy_box starts a copy of one box to the same place in the first BLOCKS blocks of the cluster, or else to this one.
template <int BLOCKS> INLINE void copy_box(u32 to, const TensorMap& map, int x, int y, int z, u32 barrier) {
    if constexpr (BLOCKS == 1) {
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];"
                     ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(barrier) : "memory");
    } else {
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                     " [%0], [%1, {%2, %3, %4}], [%5], %6;"
                     ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(barrier), "h"(u16((1 << BLOCKS) - 1)) : "memory");
    }
}

// swizzled_operand describes, to wgmma, lines of 128 bytes as copy_box leaves
// them. Where lines run along M or N, the next 64 of those lie box_bytes on.
INLINE u64 swizzled_operand(u32 address, u32 box_bytes) {
    constexpr u64 SWIZZLE_128 = 1ull << 62, EIGHT_LINES = u64(1024 / 16) << 32;
    return SWIZZLE_128 | EIGHT_LINES | u64(box_bytes / 16) << 16 | (address & 0x3ffff) / 16;
}

INLINE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> INLINE void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }
