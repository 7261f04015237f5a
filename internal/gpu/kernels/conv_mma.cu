// The implicit GEMM of conv_gemm.cu on tensor cores, for half types and TF32.
//
// The inputs have whole, aligned vectors of channels in each group. Four warps
// lie two by two over a tile of ROWS x COLUMNS, and a stage holds TERMS terms.

#include "conv.cuh"

constexpr int THREADS = 128, VEC = 16 / sizeof(E), STEP = 2 * VEC, TERMS = STAGE_BYTES / sizeof(E);
constexpr int DOWN = ROWS / 2 / 16, ACROSS = COLUMNS / 2 / 16;  // a warp's squares of 16 x 16

typedef u32 Fragment[4];

// copy starts to move a vector to shared memory, or zeros if it does not exist.
INLINE void copy(u32 to, const E* base, u32 offset, bool exists) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(base + (exists ? offset : 0)), "r"(exists ? 16 : 0));
#else
    const uint4 v = exists ? *reinterpret_cast<const uint4*>(base + offset) : uint4{};
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
#endif
}

INLINE void end_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int PENDING> INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
    __syncthreads();
}

// multiply_add takes 16 rows and 8 columns, the first or the second half of b, over STEP terms.
INLINE void multiply_add(float (&sums)[4], const Fragment& a, const Fragment& b, int half) {
#if __CUDA_ARCH__ >= 800
    asm(MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[half]), "r"(b[half + 2]));
#else
#pragma unroll
    for (int k = 0; k < 4; k += 2) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a[k]), "r"(a[k + 1]), "r"(b[half + k]));
    }
#endif
}

// A Panel is TERMS terms of LINES rows or columns, in the order that they have in memory.
template <int LINES, bool TERMS_ADJACENT> struct Panel {
    static constexpr int OUTER = TERMS_ADJACENT ? LINES : TERMS, VECTORS = (TERMS_ADJACENT ? TERMS : LINES) / VEC;
    static constexpr int OUTER_STEP = THREADS / VECTORS, COPIES = OUTER / OUTER_STEP, BYTES = OUTER * VECTORS * 16;

    // place permutes the vectors of a row, so that those which a warp reads together are in different banks.
    static INLINE u32 place(u32 outer, u32 vector) {
        const u32 twist = VECTORS == 4 ? outer / 2 % 4 : TERMS_ADJACENT || is_half<E> ? outer % 8 : outer % 4 * 2;
        return (outer * VECTORS + (vector ^ twist)) * 16;
    }

    // A thread's i-th copy is at inner() along the adjacent axis, and at outer(i) along the other.
    static INLINE u32 inner() { return threadIdx.x % VECTORS * VEC; }
    static INLINE u32 outer(int i) { return threadIdx.x / VECTORS + i * OUTER_STEP; }
    static INLINE u32 copy_place(int i) { return place(outer(i), threadIdx.x % VECTORS); }

    // read gives 16 lines of STEP terms, as mma.sync takes its A.
    static INLINE void read(Fragment& f, u32 panel, u32 line, u32 term) {
        const u32 lane = threadIdx.x % 32;
        if constexpr (TERMS_ADJACENT) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                         : "r"(panel + place(lane % 16, term / VEC + lane / 16) + line * VECTORS * 16));
        } else if constexpr (is_half<E>) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                         : "r"(panel + place(lane % 8 + lane / 16 * 8, line / VEC + lane / 8 % 2) + term * VECTORS * 16));
        } else {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const u32 own = line + i % 2 * 8 + lane / 4;
                asm volatile("ld.shared.b32 %0, [%1];" : "=r"(f[i])
                             : "r"(panel + place(lane % 4, own / VEC) + own % VEC * 4 + (term + i / 2 * 4) * VECTORS * 16));
            }
        }
        if constexpr (!is_half<E>) {
#pragma unroll
            for (int i = 0; i < 4; i++) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(f[i]) : "f"(__uint_as_float(f[i])));
        }
    }
};

typedef Panel<ROWS, PASS != FILTER_GRAD> RowPanel;
typedef Panel<COLUMNS, PASS == FORWARD> ColumnPanel;

extern __shared__ __align__(128) u8 memory[];

// A Product is a warp's part of a tile.
struct Product {
    const u32 top = threadIdx.x / 32 % 2 * (ROWS / 2), left = threadIdx.x / 64 * (COLUMNS / 2);
    float sums[DOWN][2 * ACROSS][4] = {};

    // run calls fetch(row panel, column panel, first term) ahead of its work, and inspect(row panel) on each stage.
    template <class Fetch, class Inspect> INLINE void run(u32 first, u32 end, Fetch fetch, Inspect inspect) {
        constexpr u32 STAGE = RowPanel::BYTES + ColumnPanel::BYTES;
        const u32 start = __cvta_generic_to_shared(memory);
        u32 filling = 0, reading = 0;
        // The first turns only copy.
#pragma unroll 1
        for (u32 ahead = first; ahead < end + (STAGES - 1) * TERMS; ahead += TERMS) {
            const bool ready = ahead >= first + (STAGES - 1) * TERMS;
            if (ready) await_copies<STAGES - 2>();
            if (ahead < end) fetch(start + filling, start + filling + RowPanel::BYTES, ahead);
            end_copies();
            filling = filling == (STAGES - 1) * STAGE ? 0 : filling + STAGE;
            if (!ready) continue;
            multiply(start + reading, start + reading + RowPanel::BYTES);
            inspect(memory + reading);
            reading = reading == (STAGES - 1) * STAGE ? 0 : reading + STAGE;
        }
    }

    INLINE void multiply(u32 rows, u32 columns) {
#pragma unroll
        for (int term = 0; term < TERMS; term += STEP) {
            Fragment a[DOWN], b[ACROSS];
#pragma unroll
            for (int i = 0; i < DOWN; i++) RowPanel::read(a[i], rows, top + 16 * i, term);
#pragma unroll
            for (int j = 0; j < ACROSS; j++) ColumnPanel::read(b[j], columns, left + 16 * j, term);
#pragma unroll
            for (int i = 0; i < DOWN; i++) {
#pragma unroll
                for (int j = 0; j < 2 * ACROSS; j++) multiply_add(sums[i][j], a[i], b[j / 2], j % 2);
            }
        }
    }

    // finish calls use(row, column, address) for each N adjacent sums, which pass through shared memory half a tile at a time.
    template <int N, class Use> INLINE void finish(Use use) {
        constexpr int PITCH = COLUMNS + 8;
        static_assert(ROWS / 2 * PITCH * 4 <= STAGES * (RowPanel::BYTES + ColumnPanel::BYTES), "the sums must fit in the stages");
        float* staged = reinterpret_cast<float*>(memory);
#pragma unroll 1
        for (u32 half = 0; half < ROWS; half += ROWS / 2) {
            __syncthreads();
            if (half == top) {
                float* own = staged + threadIdx.x % 32 / 4 * PITCH + left + threadIdx.x % 4 * 2;
#pragma unroll
                for (int i = 0; i < 2 * DOWN; i++) {
#pragma unroll
                    for (int j = 0; j < 2 * ACROSS; j++) {
                        store(own + 8 * i * PITCH + 8 * j, Vec<float, 2>{sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]});
                    }
                }
            }
            __syncthreads();
            const u32 column = threadIdx.x % (COLUMNS / N) * N;
#pragma unroll 2
            for (u32 row = threadIdx.x / (COLUMNS / N); row < ROWS / 2; row += THREADS / (COLUMNS / N)) {
                use(half + row, column, staged + row * PITCH + column);
            }
        }
    }
};

#define BOUNDS THREADS, 2

#if !SUMS_PIXELS

// The filter is [group][output channel][tap][input channel], with so many inputs and outputs in a group.
KERNEL(BOUNDS) conv_mma(const E* source, const E* filter, EPILOGUE_PARAMETERS, Walk walk, u32 filter_row, u32 inputs, u32 outputs,
                        int in_vectors, Divisor tiles_across, Divisor tiles_down, PARTS_PARAMETERS) {
    await_earlier_kernels();
    u32 group = blockIdx.x;
    const u32 first_column = tiles_across.split(group) * COLUMNS, first_row = tiles_down.split(group) * ROWS;
    source += group * walk.group_source.value;
    filter += group * outputs * filter_row;
    Pixel pixels[RowPanel::COPIES];
#pragma unroll
    for (int i = 0; i < RowPanel::COPIES; i++) pixels[i] = walk.pixel(first_row + RowPanel::outer(i));

    Product product;
    product.run(PART.first(), PART.end(walk), [&](u32 rows, u32 columns, u32 first_term) {
        const u32 term = first_term + RowPanel::inner();
        const Tap tap = walk.tap(term);
#pragma unroll
        for (int i = 0; i < RowPanel::COPIES; i++) {
            copy(rows + RowPanel::copy_place(i), source, pixels[i].source + tap.source, walk.reads(pixels[i], tap));
        }
#pragma unroll
        for (int i = 0; i < ColumnPanel::COPIES; i++) {
            const u32 to = columns + ColumnPanel::copy_place(i), outer = ColumnPanel::outer(i);
            if constexpr (PASS == FORWARD) {
                copy(to, filter, (first_column + outer) * filter_row + term, first_column + outer < outputs && term < walk.terms);
            } else {
                const u32 column = first_column + ColumnPanel::inner();
                const Tap own = walk.tap(first_term + outer);
                copy(to, filter, own.channel * filter_row + own.filter + column, column < inputs && first_term + outer < walk.terms);
            }
        }
    }, [](const u8*) {});

    const u32 channels = walk.group_result.value;
    auto finish = [&](u32 row, u32 column, auto sums) {
        row += first_row, column += first_column;
        if (row < walk.pixels && column < channels) PART.finish(EPILOGUE, sums, walk.pixel(row).result, group * channels + column);
    };
    if (in_vectors) product.finish<VEC>([&](u32 row, u32 column, const float* sums) { finish(row, column, load<VEC>(sums)); });
    else product.finish<1>([&](u32 row, u32 column, const float* sum) { finish(row, column, load<1>(sum)); });
}

#else

// The partial sums have the padded channels too.
KERNEL(BOUNDS) conv_mma_filter_grad(const E* x, const E* y, T* partials, Walk walk, u32 split_pixels, int bias_grad,
                                    Divisor tiles_across, Divisor tiles_down, Divisor groups) {
    await_earlier_kernels();
    u32 split = blockIdx.x;
    const u32 first_column = tiles_across.split(split) * COLUMNS, first_row = tiles_down.split(split) * ROWS, group = groups.split(split);
    const u32 outputs = walk.group_result.value, channels = groups.value * outputs;
    const u32 first = split * split_pixels, end = min(first + split_pixels, walk.pixels);
    x += group * walk.group_source.value;
    y += group * outputs;

    const u32 own_row = first_row + RowPanel::inner();
    const Tap tap = walk.tap(first_column + ColumnPanel::inner());
    const bool sums_bias = bias_grad && first_column == 0 && threadIdx.x < ROWS;
    T bias_sum = 0;
    Product product;
    product.run(first, end, [&](u32 rows, u32 columns, u32 first_pixel) {
#pragma unroll
        for (int i = 0; i < RowPanel::COPIES; i++) {
            const u32 pixel = first_pixel + RowPanel::outer(i);
            copy(rows + RowPanel::copy_place(i), y, pixel * channels + own_row, own_row < outputs && pixel < end);
        }
#pragma unroll
        for (int i = 0; i < ColumnPanel::COPIES; i++) {
            const Pixel pixel = walk.pixel(first_pixel + ColumnPanel::outer(i));  // A split is whole stages.
            copy(columns + ColumnPanel::copy_place(i), x, pixel.source + tap.source, walk.reads(pixel, tap));
        }
    }, [&](const u8* rows) {
        if (!sums_bias) return;
        T sum = 0;
#pragma unroll
        for (int i = 0; i < TERMS; i++) sum += widen(reinterpret_cast<const E*>(rows + RowPanel::place(i, threadIdx.x / VEC))[threadIdx.x % VEC]);
        bias_sum += sum;
    });

    T* out = partials_of(partials, split, channels, group * outputs + first_row, walk);
    if (sums_bias && first_row + threadIdx.x < outputs) out[threadIdx.x * (walk.terms + 1) + walk.terms] = bias_sum;
    product.finish<1>([&](u32 row, u32 column, const float* sum) {
        if (first_row + row < outputs && first_column + column < walk.terms) out[row * (walk.terms + 1) + first_column + column] = *sum;
    });
}

#endif
