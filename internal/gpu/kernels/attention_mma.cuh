// The two products of attention, on tensor cores.
//
// A team of four warps has 64 rows, 16 for each warp. Hopper's wgmma and the
// older mma lay those out in registers alike, so only this file tells them
// apart. With WGMMA a product runs on, until await_products.

#include "group.cuh"
#include "hopper.cuh"

#define SPELL_AS_IS(type) #type
#define SPELL(type) SPELL_AS_IS(type)
#define OPERAND_TYPES "." SPELL(T) "." SPELL(T)

constexpr int TEAM = 128, TEAM_ROWS = 64;

// A tile of tokens lies in shared memory in panels of features, in the swizzle that wgmma reads.
constexpr int PANEL = DIM < 64 ? 32 : 64, LINE_BYTES = 2 * PANEL, LINE_CHUNKS = PANEL / 8, TOKEN_BYTES = 2 * DIM;

// place gives the offset of a chunk, which is 8 features.
template <int ROWS> INLINE u32 place(u32 row, u32 chunk) {
    const u32 swizzle = PANEL == 64 ? row % 8 : row / 2 % 4;
    return (chunk / LINE_CHUNKS * ROWS + row) * LINE_BYTES + (chunk % LINE_CHUNKS ^ swizzle) * 16;
}

INLINE u32 lane() { return threadIdx.x % 32; }

// Sums are a thread's share of a warp's 16 rows by N columns: two rows, 8 apart, and pairs of columns, 8 apart.
template <int N> struct Sums {
    static constexpr int SIZE = N / 2;
    float at[SIZE];

    INLINE float& operator[](int i) { return at[i]; }
    static constexpr int half_of(int i) { return i / 2 % 2; }
    static constexpr int column_step(int i) { return i / 4 * 8 + i % 2; }

    // pin keeps the compiler from moving any use of the sums across this point.
    INLINE void pin() {
#pragma unroll
        for (int i = 0; i < SIZE; i++) asm volatile("" : "+f"(at[i])::"memory");
    }
};

INLINE int own_row(int half) { return lane() / 4 + 8 * half; }
INLINE int own_column() { return lane() % 4 * 2; }

INLINE float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

template <class Fold> INLINE float fold_row(float x, Fold fold) {
    x = fold(x, exchange(x, 1));
    return fold(x, exchange(x, 2));
}

INLINE float row_sum(float x) {
    return fold_row(x, [](float a, float b) { return a + b; });
}

// copy_chunk starts a copy of 16 bytes or, if exists is 0, of zeros.
INLINE void copy_chunk(u32 to, const void* from, u32 exists) {
    asm volatile("{ .reg .pred zeros; setp.eq.b32 zeros, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, zeros; }"
                 ::"r"(to), "l"(from), "r"(exists) : "memory");
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> INLINE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

// Halves are the left operand of a product, laid out as Sums are.
template <int K> struct Halves {
    u32 at[K / 4];

    INLINE void round(Sums<K>& sums) {
#pragma unroll
        for (int i = 0; i < K / 4; i++) {
            at[i] = pack_halves<T>(sums[2 * i], sums[2 * i + 1]);
            if (WGMMA) asm volatile("" : "+r"(at[i])::"memory");
        }
    }
};

template <bool TRANSPOSED> INLINE void load_matrices(u32* to, u32 address) {
    if constexpr (TRANSPOSED) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
    }
}

// An Owned is a team's own tile of tokens. If HELD, it moves to registers once it has arrived.
struct Owned {
    u32 address;
    Halves<DIM> held;

    INLINE void read(u32* to, int k) const {
        load_matrices<false>(to, address + place<TEAM_ROWS>(threadIdx.x % TEAM / 32 * 16 + lane() % 16, 2 * k + lane() / 16));
    }
    INLINE void hold() {
#pragma unroll
        for (int k = 0; k < DIM / 16 * HELD; k++) read(held.at + 4 * k, k);
    }
};

#if WGMMA

// describe tells wgmma of the lines of one panel, from an offset into a tile.
INLINE u64 describe(u32 tile, u32 offset) {
    constexpr u32 EIGHT_LINES = 8 * LINE_BYTES / 16, SWIZZLE = PANEL == 64 ? 1 : 2;
    return u64(SWIZZLE << 30 | EIGHT_LINES) << 32 | (EIGHT_LINES << 16 | tile % (1 << 18) / 16) + offset / 16;
}

#define FOUR(s, i) "+f"(s[i]), "+f"(s[i + 1]), "+f"(s[i + 2]), "+f"(s[i + 3])
#define SIXTEEN(s, i) FOUR(s, i), FOUR(s, i + 4), FOUR(s, i + 8), FOUR(s, i + 12)
#define LOW_PLACES "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define HIGH_PLACES "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define UPPER_PLACES "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
                     "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WGMMA_N32 "wgmma.mma_async.sync.aligned.m64n32k16.f32" OPERAND_TYPES " {" LOW_PLACES "}, "
#define WGMMA_N64 "wgmma.mma_async.sync.aligned.m64n64k16.f32" OPERAND_TYPES " {" LOW_PLACES ", " HIGH_PLACES "}, "
#define WGMMA_N128 "wgmma.mma_async.sync.aligned.m64n128k16.f32" OPERAND_TYPES " {" LOW_PLACES ", " HIGH_PLACES ", " UPPER_PLACES "}, "

// This wgmma has its left operand in registers. B_DOWN says that b's lines run along N.
template <int N, bool B_DOWN> INLINE void wgmma(float* sums, const u32* a, u64 b, u32 add) {
    if constexpr (N == 32) {
        asm volatile("{ .reg .pred add; setp.ne.b32 add, %21, 0; " WGMMA_N32 "{%16, %17, %18, %19}, %20, add, 1, 1, %22; }"
                     : SIXTEEN(sums, 0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(add), "n"(int(B_DOWN)));
    } else {
        asm volatile("{ .reg .pred add; setp.ne.b32 add, %37, 0; " WGMMA_N64 "{%32, %33, %34, %35}, %36, add, 1, 1, %38; }"
                     : SIXTEEN(sums, 0), SIXTEEN(sums, 16) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(add), "n"(int(B_DOWN)));
    }
}

template <int N> INLINE void wgmma(float* sums, u64 a, u64 b, u32 add) {
    if constexpr (N == 64) {
        asm volatile("{ .reg .pred add; setp.ne.b32 add, %34, 0; " WGMMA_N64 "%32, %33, add, 1, 1, 0, 0; }"
                     : SIXTEEN(sums, 0), SIXTEEN(sums, 16) : "l"(a), "l"(b), "r"(add));
    } else {
        asm volatile("{ .reg .pred add; setp.ne.b32 add, %66, 0; " WGMMA_N128 "%64, %65, add, 1, 1, 0, 0; }"
                     : SIXTEEN(sums, 0), SIXTEEN(sums, 16), SIXTEEN(sums, 32), SIXTEEN(sums, 48) : "l"(a), "l"(b), "r"(add));
    }
}

// start_dots makes own·tileᵀ.
INLINE void start_dots(Sums<STEP>& dots, const Owned& own, u32 tile) {
    static_assert((STEP == 64 || STEP == 128) && !HELD, "see attentionShape");
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < DIM / 16; k++) {
        wgmma<STEP>(dots.at, describe(own.address, place<TEAM_ROWS>(0, 2 * k)), describe(tile, place<STEP>(0, 2 * k)), k > 0);
    }
    wgmma_commit();
}

// start_mix adds weights·tile.
INLINE void start_mix(Sums<DIM>& sums, const Halves<STEP>& weights, u32 tile) {
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < STEP / 16; k++) {
#pragma unroll
        for (int n = 0; n < DIM; n += PANEL) wgmma<PANEL, true>(sums.at + n / 2, weights.at + 4 * k, describe(tile, place<STEP>(16 * k, n / 8)), 1);
    }
    wgmma_commit();
}

// await_products returns once all but the last PENDING products have ended. Name the sums that are then used.
template <int PENDING, class... S> INLINE void await_products(S&... sums) {
    wgmma_wait<PENDING>();
    (sums.pin(), ...);
}

// publish lets the tensor cores see what this thread has copied.
INLINE void publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

#else

// mma adds 16 columns.
INLINE void mma(float* sums, const u32* a, const u32* b) {
#pragma unroll
    for (int i = 0; i < 2; i++, sums += 4, b += 2) {
        asm("mma.sync.aligned.m16n8k16.row.col.f32" OPERAND_TYPES ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    }
}

INLINE void start_dots(Sums<STEP>& dots, const Owned& own, u32 tile) {
    dots = {};
#pragma unroll
    for (int k = 0; k < DIM / 16; k++) {
        u32 a[4], b[4];
        if (!HELD) own.read(a, k);
#pragma unroll
        for (int n = 0; n < STEP; n += 16) {
            load_matrices<false>(b, tile + place<STEP>(lane() % 8 + lane() / 16 * 8, 2 * k + lane() / 8 % 2) + n * LINE_BYTES);
            mma(dots.at + n / 2, HELD ? own.held.at + 4 * k : a, b);
        }
    }
}

INLINE void start_mix(Sums<DIM>& sums, const Halves<STEP>& weights, u32 tile) {
#pragma unroll
    for (int k = 0; k < STEP / 16; k++) {
#pragma unroll
        for (int n = 0; n < DIM; n += 16) {
            u32 b[4];
            load_matrices<true>(b, tile + place<STEP>(lane() % 16, n / 8 + lane() / 16) + 16 * k * LINE_BYTES);
            mma(sums.at + n / 2, weights.at + 4 * k, b);
        }
    }
}

template <int PENDING, class... S> INLINE void await_products(S&...) {}
INLINE void publish() {}

#endif
