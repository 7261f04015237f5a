// How sums over different keys are merged, within a block and among the blocks of a cluster.

#include "cache_score.cuh"

// A Part is the sums of 4 features over some keys.
struct Part {
    Vec<float, 4> sums;
    Note note;
};

// merge joins the COUNT parts that part_of gives.
template <int COUNT, class PartOf> INLINE Part merge(PartOf part_of) {
    Part parts[COUNT], merged = {{}, {-INFINITY, 0}};
#pragma unroll
    for (int i = 0; i < COUNT; i++) parts[i] = part_of(i), merged.note.base = fmax(merged.note.base, parts[i].note.base);
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const float weight = power_of_two(parts[i].note.base - finite_base(merged.note.base));
        merged.note.total += weight * parts[i].note.total;
#pragma unroll
        for (int j = 0; j < 4; j++) merged.sums[j] += weight * parts[i].sums[j];
    }
    return merged;
}

INLINE void write_part(const Results& results, i64 row, int feature, const Part& part, bool is_padding) {
    results.write(row, part.note, is_padding, [&](auto put) { put(feature, part.sums); });
}

#if CLUSTERED

constexpr int MOST_CLUSTER = 16;

// A Parcel is one split's sums for 32 features of a head.
struct alignas(16) Parcel {
    float sums[32];
    Note note;
};

// in_block gives the address of the same shared memory in a block of the cluster.
INLINE u32 in_block(const void* own, u32 block) {
    u32 address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(own)), "r"(block));
    return address;
}

// An Exchange deals runs of 32 features out to a power of two of the splits, which each get a parcel for it from every split.
struct Exchange {
    Parcel* inbox;
    u64* arrived;
    int splits, shift;

    INLINE Exchange(Parcel* inbox, u64* arrived, int splits) : inbox(inbox), arrived(arrived), splits(splits), shift(31 - __clz(splits)) {}

    INLINE void send(int head, int feature, const Part& part) const {
        const auto& [sums, note] = part;
        const u32 run = head * (DIM / 32) + feature / 32, owner = run & (1 << shift) - 1, barrier = in_block(arrived, owner);
        const Parcel& parcel = inbox[(run >> shift) * splits + blockIdx.x];
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
                     ::"r"(in_block(parcel.sums + feature % 32, owner)), "f"(sums[0]), "f"(sums[1]), "f"(sums[2]), "f"(sums[3]), "r"(barrier) : "memory");
        if (feature % 32 != 0) return;
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];"
                     ::"r"(in_block(&parcel.note, owner)), "f"(note.base), "f"(note.total), "r"(barrier) : "memory");
    }

    // receive waits for the block's parcels, and writes their results. A warp takes a run, and each 8 of its lanes a quarter of the splits.
    INLINE void receive(const Results& results, i64 first_row, int heads) const {
        const int own_runs = blockIdx.x >> shift ? 0 : (heads * (DIM / 32) + (1 << shift) - 1 - int(blockIdx.x)) >> shift;
        if (threadIdx.x / 32 >= own_runs) return;
        if (threadIdx.x == 0) barrier_expect(shared_address(arrived), own_runs * splits * (sizeof(Parcel::sums) + sizeof(Note)));
        barrier_wait(shared_address(arrived), 0);
#pragma unroll 1
        for (int i = threadIdx.x / 32; i < own_runs; i += WARPS) {
            const Parcel* parcels = inbox + i * splits;
            const u32 run = (i << shift) + blockIdx.x;
            Part part = merge<MOST_CLUSTER / 4>([&](int j) {
                const int split = 4 * j + lane() / 8;
                return split < splits ? Part{load<4>(parcels[split].sums + lane() % 8 * 4), parcels[split].note} : Part{{}, {-INFINITY, 0}};
            });
#pragma unroll
            for (int apart = 8; apart < 32; apart *= 2) {
                const Part other = {exchange(part.sums, apart), {exchange(part.note.base, apart), exchange(part.note.total, apart)}};
                part = merge<2>([&](int j) { return j ? other : part; });
            }
            if (lane() < 8) write_part(results, first_row + run / (DIM / 32), run % (DIM / 32) * 32 + 4 * lane(), part, false);
        }
    }
};

#endif
