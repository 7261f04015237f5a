// Hopper's asynchronous instructions. Addresses are those of shared memory.

// A TensorMap describes a tensor to the copy engine; see tensorMap.
struct alignas(64) TensorMap { u64 opaque[16]; };

INLINE u32 shared_address(const void* p) { return __cvta_generic_to_shared(p); }

// is_elected is true in one lane of a whole warp. The assembler knows that, and so wraps no loop round that lane's copies.
INLINE bool is_elected() {
    u32 elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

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

// Without a block, it arrives at this block's barrier.
INLINE void barrier_arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }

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

INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// prefetch_box brings a box as far as L2.
INLINE void prefetch_box(const TensorMap& map, int x, int y, int z) {
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(x), "r"(y), "r"(z) : "memory");
}

// publish_shared lets the copy engine and the tensor cores see what this thread has written to shared memory.
INLINE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// store_matrices has a warp write four matrices of 8 by 8 halves, laid out as sums are. Each lane gives the address of one row.
INLINE void store_matrices(u32 address, const u32 (&w)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};" ::"r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]), "r"(address));
}

// store_box starts a copy of one box to global memory. What lies outside the tensor is dropped.
INLINE void store_box(const TensorMap& map, int x, int y, int z, u32 from) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4]; cp.async.bulk.commit_group;"
                 ::"l"(&map), "r"(x), "r"(y), "r"(z), "r"(from) : "memory");
}

// await_stored_boxes returns once all but the last PENDING of this thread's boxes have left shared memory.
template <int PENDING> INLINE void await_stored_boxes() { asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory"); }

// swizzled_operand describes, to wgmma, lines of 128 or 64 bytes as copy_box leaves
// them. Where lines run along M or N, the next box along that axis lies box_bytes on.
template <int LINE = 128> INLINE u64 swizzled_operand(u32 address, u32 box_bytes) {
    constexpr u64 SWIZZLE = u64(LINE == 128 ? 1 : 2) << 62, EIGHT_LINES = u64(8 * LINE / 16) << 32;
    return SWIZZLE | EIGHT_LINES | u64(box_bytes / 16) << 16 | (address & 0x3ffff) / 16;
}

INLINE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> INLINE void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }
