// A product of half types on Hopper's tensor cores, with any epilogue fused.
//
// Blocks persist. In each, one thread feeds a ring of stages through the copy
// engine, and two warpgroups take alternate tiles: while one has the tensor
// cores, the other runs its epilogue, which therefore costs almost no time.
// The blocks of a cluster take tiles above each other, and share the copy of B.
//
// WGMMA is the instruction, on the array sums. PROGRAM is the epilogue's code, and SIMPLE picks the SimpleEpilogue.
#include "hopper.cuh"
#include "program.cuh"

constexpr int TILE_M = 128, TILE_K = 64, GROUP = 128;
constexpr int LINE_BYTES = 128, BOX_BYTES = 64 * LINE_BYTES;
constexpr int A_BYTES = TILE_M * LINE_BYTES, STAGE_BYTES = A_BYTES + TILE_N * LINE_BYTES;

// The epilogue takes a warp's sums through shared memory in chunks of 8 rows by
// 64 columns, so that a thread gets 8 neighbours, twice. The two halves of those
// lie HALF_STRIDE apart, which keeps both writes and reads off each other's banks.
constexpr int CHUNKS_ACROSS = TILE_N / 64, CHUNKS = 4 * CHUNKS_ACROSS, ROW_STRIDE = 72, HALF_STRIDE = 36, CHUNK_FLOATS = 8 * ROW_STRIDE;

struct Shared {
    u8 stages[STAGES][STAGE_BYTES];
    float chunks[8][CHUNK_FLOATS];
    float bias[2][TILE_N];  // for each group, if SIMPLE
    u64 full[STAGES], empty[STAGES];
};
static_assert(sizeof(Shared) + 1024 <= SHARED_BYTES, "the stages must fit, at their alignment");

struct Strides { i64 row, batch; };

struct Problem {
    Strides c, residual, aux;
    int m, n, k_steps, tiles;
    int a_batched, b_batched;
    int down, across;  // in tiles of a whole cluster
};

struct Tile { int batch, top, left; };

// locate walks bands of tiles column by column, so that the blocks that run together share inputs in L2.
INLINE Tile locate(const Problem& p, u32 index) {
    constexpr u32 BAND = 16 / CLUSTER;
    const u32 batch = index / (p.down * p.across), in_batch = index % (p.down * p.across);
    const u32 band = in_batch / (BAND * p.across), in_band = in_batch % (BAND * p.across);
    const u32 height = min(BAND, p.down - band * BAND);
    return {int(batch), int(((band * BAND + in_band % height) * CLUSTER + blockIdx.x % CLUSTER) * TILE_M), int(in_band / height * TILE_N)};
}

// A Ring is a position among the stages.
struct Ring {
    u32 stage = 0, parity = 0;
    INLINE void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
    INLINE void skip(u32 steps) {
        parity ^= (stage + steps) / STAGES % 2;
        stage = (stage + steps) % STAGES;
    }
};

// copy_operand starts this block's part of the copy of LINES rows of A, or columns of B.
template <bool ALONG_K, int LINES, int BLOCKS>
INLINE void copy_operand(u32 to, const TensorMap& map, int first, int k, int batch, u32 barrier) {
    const int part = blockIdx.x % BLOCKS * ((ALONG_K ? LINES : TILE_K) / BLOCKS);
    if constexpr (ALONG_K) {
        copy_box<BLOCKS>(to + part * LINE_BYTES, map, k, first + part, batch, barrier);
    } else {
#pragma unroll
        for (int box = 0; box < LINES / 64; box++) {
            copy_box<BLOCKS>(to + box * BOX_BYTES + part * LINE_BYTES, map, first + 64 * box, k + part, batch, barrier);
        }
    }
}

INLINE void produce(Shared& shared, const TensorMap& a, const TensorMap& b, const Problem& p) {
    Ring ring;
    for (u32 index = blockIdx.x / CLUSTER; index < p.tiles; index += gridDim.x / CLUSTER) {
        const Tile tile = locate(p, index);
#pragma unroll 1
        for (int step = 0; step < p.k_steps; step++, ring.advance()) {
            const u32 to = shared_address(shared.stages[ring.stage]), full = shared_address(&shared.full[ring.stage]);
            barrier_wait(shared_address(&shared.empty[ring.stage]), ring.parity ^ 1);
            barrier_expect(full, STAGE_BYTES);
            copy_operand<A_ALONG_K, TILE_M, 1>(to, a, tile.top, step * TILE_K, tile.batch * p.a_batched, full);
            copy_operand<B_ALONG_K, TILE_N, CLUSTER>(to + A_BYTES, b, tile.left, step * TILE_K, tile.batch * p.b_batched, full);
        }
    }
}

// Sums holds a thread's share of the upper and the lower 64 rows of a tile.
typedef float Sums[2][TILE_N / 2];

INLINE void wgmma(float (&sums)[TILE_N / 2], u64 a, u64 b, u32 accumulate) { WGMMA; }

// pin keeps the compiler from moving any use of the sums across this point.
INLINE void pin(Sums& sums) {
#pragma unroll
    for (int i = 0; i < TILE_N; i++) asm volatile("" : "+f"(sums[i % 2][i / 2])::"memory");
}

INLINE void multiply_stage(Sums& sums, u32 stage, bool first) {
    constexpr int A_STEP = (A_ALONG_K ? 32 : 16 * LINE_BYTES) / 16, B_STEP = (B_ALONG_K ? 32 : 16 * LINE_BYTES) / 16;
    const u64 a = swizzled_operand(stage, BOX_BYTES), b = swizzled_operand(stage + A_BYTES, BOX_BYTES);
    pin(sums);
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < TILE_K / 16; k++) {
        wgmma(sums[0], a + k * A_STEP, b + k * B_STEP, k > 0 || !first);
        wgmma(sums[1], a + k * A_STEP + BOX_BYTES / 16, b + k * B_STEP, k > 0 || !first);
    }
    wgmma_commit();
}

INLINE void release(Shared& shared, u32 stage) {
    if (threadIdx.x % 32 < CLUSTER) barrier_arrive(shared_address(&shared.empty[stage]), threadIdx.x % 32);
}

// Eight holds 8 elements as they were loaded, so that nothing waits for the load before they are needed.
template <class S> struct Eight {
    Word<16> words[sizeof(S) / 2];
    INLINE void fetch(const S* p) {
#pragma unroll
        for (int i = 0; i < sizeof(S) / 2; i++) words[i] = reinterpret_cast<const Word<16>*>(p)[i];
    }
    INLINE T operator[](int i) const {
        const Word<16>& w = words[i * sizeof(S) / 16];
        const u32 parts[] = {w.x, w.y, w.z, w.w}, bits = parts[i * sizeof(S) / 4 % 4];
        if constexpr (same_type<S, float>) return __uint_as_float(bits);
        else if constexpr (same_type<S, bf16>) return __uint_as_float(i % 2 ? bits & 0xffff0000 : bits << 16);
        else return widen(S{u16(bits >> i % 2 * 16)});
    }
};

// A mask holds 8 elements in a byte, and its strides count bytes.
template <> struct Eight<u8> {
    u32 bits;
    INLINE void fetch(const u8* p) { bits = *p; }
    INLINE T operator[](int i) const { return bits & 1 << i ? 1.0f : 0.0f; }
};
constexpr bool MASK = same_type<TAUX, u8>;

// Sides is what the epilogue reads for one chunk.
struct Sides {
    Eight<TBIAS> bias;
    Eight<TRESIDUAL> residual[2];
    Eight<TAUX> aux[2];
    Eight<TC> old[2];
};

struct Epilogue {
    const Problem& p;
    TC* c;
    const TBIAS* bias;
    const TRESIDUAL* residual;
    TAUX* aux;
    T scalars[4];  // alpha, and those of an expression
    Tile tile;

    template <class S> INLINE S* at(S* base, const Strides& strides, u32 row, u32 col) const {
        return base + (u32(tile.batch) * strides.batch + u64(row) * u32(strides.row) + (sizeof(S) == 1 ? col / 8 : col));
    }
    INLINE int row(int chunk, int i) const {
        const int band = chunk / CHUNKS_ACROSS;
        return tile.top + band / 2 * 64 + threadIdx.x % GROUP / 32 * 16 + band % 2 * 8 + i * 4 + threadIdx.x % 32 / 8;
    }
    INLINE int col(int chunk) const { return tile.left + chunk % CHUNKS_ACROSS * 64 + threadIdx.x % 8 * 8; }

    // warm brings the tile of an input as far as L2, a row for each thread.
    template <class S> INLINE void warm(const S* base, const Strides& strides) const {
        const int y = min(int(tile.top + threadIdx.x % GROUP), p.m - 1);
#pragma unroll
        for (int x = 0; x < TILE_N; x += 128 / sizeof(S)) {
            asm volatile("prefetch.global.L2 [%0];" ::"l"(at(base, strides, y, min(tile.left + x, p.n - 8))));
        }
    }
    INLINE void warm() const {
        if (HAS_RESIDUAL) warm(residual, p.residual);
        if (READS_AUX) warm(aux, p.aux);
        if (ACCUMULATES) warm(c, p.c);
    }

    // fetch reads the nearest elements for positions outside the matrix, whose results are dropped.
    INLINE void fetch(Sides& s, int chunk) const {
        const int x = min(col(chunk), p.n - 8);
        if (HAS_BIAS) s.bias.fetch(bias + x);
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const int y = min(row(chunk, i), p.m - 1);
            if (HAS_RESIDUAL) s.residual[i].fetch(at(residual, p.residual, y, x));
            if (READS_AUX) s.aux[i].fetch(at(aux, p.aux, y, x));
            if (ACCUMULATES) s.old[i].fetch(at(c, p.c, y, x));
        }
    }

    INLINE void finish(const float* staged, const Sides& s, int chunk, int i) const {
        const Vec<float, 4> halves[] = {load<4>(staged), load<4>(staged + HALF_STRIDE)};
        Vec<T, 8> result, saved;
        u32 mask = 0;
#pragma unroll
        for (int j = 0; j < 8; j++) {
            const T in[] = {halves[j / 4][j % 4], s.bias[j], s.residual[i][j], s.aux[i][j], s.old[i][j]};
            T out[2] = {};
            PROGRAM
            result[j] = out[0];
            saved[j] = out[1];
            mask |= u32(out[1] != T(0)) << j;
        }
        const int y = row(chunk, i), x = col(chunk);
        const bool inside = y < p.m && x < p.n;
        const Vec<TC, 8> narrow = convert_all<TC>(result);
        if (inside) store(at(c, p.c, y, x), narrow);
        if constexpr (SAVES_AUX && MASK) {
            if (inside) *reinterpret_cast<u8*>(at(aux, p.aux, y, x)) = mask;
        } else if constexpr (SAVES_AUX) {
            const Vec<TAUX, 8> narrow_saved = convert_all<TAUX>(saved);
            if (inside) store(at(aux, p.aux, y, x), narrow_saved);
        }
    }

    // stage finds a chunk's registers by halving, because only a constant can name a register.
    template <int FIRST, int COUNT> static INLINE void stage(const Sums& sums, int chunk, float* to) {
        if constexpr (COUNT == 1) {
            constexpr int BAND = FIRST / CHUNKS_ACROSS, START = FIRST % CHUNKS_ACROSS * 32 + BAND % 2 * 2;
#pragma unroll
            for (int j = 0; j < 8; j++) {
                // As assembly, the stores stay in their branches, and do not become copies to common registers.
                asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(shared_address(to + 4 * j)),
                             "f"(sums[BAND / 2][START + 4 * j]), "f"(sums[BAND / 2][START + 4 * j + 1]) : "memory");
            }
        } else if (chunk < FIRST + COUNT / 2) {
            stage<FIRST, COUNT / 2>(sums, chunk, to);
        } else {
            stage<FIRST + COUNT / 2, COUNT - COUNT / 2>(sums, chunk, to);
        }
    }

    // A warp stages a chunk in a buffer of CHUNK_FLOATS. These are the places where a thread writes its sums, and reads its i-th row.
    static INLINE float* written(float* buffer) {
        const int lane = threadIdx.x % 32;
        return buffer + lane / 4 * ROW_STRIDE + lane / 2 % 2 * HALF_STRIDE + lane % 2 * 2;
    }
    static INLINE const float* read(const float* buffer, int i) {
        const int lane = threadIdx.x % 32;
        return buffer + (i * 4 + lane / 8) * ROW_STRIDE + lane % 8 * 4;
    }

    INLINE void run(const Sums& sums, float* buffer, bool upper_half_only) const {
        Sides now = {}, next = {};
        fetch(next, 0);
#pragma unroll 1
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            if (chunk == CHUNKS / 2 && upper_half_only) break;
            __syncwarp();
            stage<0, CHUNKS>(sums, chunk, written(buffer));
            __syncwarp();
            now = next;
            fetch(next, min(chunk + 1, CHUNKS - 1));
#pragma unroll
            for (int i = 0; i < 2; i++) finish(read(buffer, i), now, chunk, i);
        }
    }

    // No product hides the epilogue of a block's last tile, so both groups work on it.
    // The one that has the sums leaves their lower half in the stages, which are free by then.
    static INLINE float* handed_chunk(Shared& shared, int chunk) {
        return reinterpret_cast<float*>(shared.stages) + ((chunk - CHUNKS / 2) * 4 + threadIdx.x % GROUP / 32) * CHUNK_FLOATS;
    }
    static INLINE void hand_over(Shared& shared, const Sums& sums) {
        asm volatile("bar.sync 3, %0;" ::"n"(GROUP) : "memory");  // Another warp may still be reading a stage.
#pragma unroll
        for (int chunk = CHUNKS / 2; chunk < CHUNKS; chunk++) stage<0, CHUNKS>(sums, chunk, written(handed_chunk(shared, chunk)));
        asm volatile("bar.arrive 4, %0;" ::"n"(2 * GROUP) : "memory");
    }
    INLINE void take_over(Shared& shared) const {
        Sides now = {}, next = {};
        fetch(next, CHUNKS / 2);
        asm volatile("bar.sync 4, %0;" ::"n"(2 * GROUP) : "memory");
#pragma unroll 1
        for (int chunk = CHUNKS / 2; chunk < CHUNKS; chunk++) {
            now = next;
            fetch(next, min(chunk + 1, CHUNKS - 1));
#pragma unroll
            for (int i = 0; i < 2; i++) finish(read(handed_chunk(shared, chunk), i), now, chunk, i);
        }
    }
};

// A SimpleEpilogue reads only a bias, and gives a half type. It computes where the sums are, so that only rounded results cross shared memory.
struct SimpleEpilogue : Epilogue {
    static constexpr int HALF_FLOATS = TILE_N / 2;
    TBIAS held[2];

    INLINE void fetch_bias() {
#pragma unroll
        for (int i = 0; i < 2 * HAS_BIAS; i++) held[i] = bias[min(int(tile.left + threadIdx.x % GROUP + i * GROUP), p.n - 1)];
    }

    // share_bias is also the barrier after which no warp of the group reads a stage.
    INLINE void share_bias(Shared& shared, int group) const {
#pragma unroll
        for (int i = 0; i < 2 * HAS_BIAS; i++) {
            if (const int at = threadIdx.x % GROUP + i * GROUP; at < TILE_N) shared.bias[group][at] = widen(held[i]);
        }
        asm volatile("bar.sync %0, %1;" ::"r"(5 + group), "n"(GROUP) : "memory");
    }

    // finish_half takes 64 rows. A warp moves 16 rows by 64 columns at a time, whose pieces of 16 bytes are swizzled.
    INLINE void finish_half(Shared& shared, const float (&sums)[HALF_FLOATS], const float* biases, int half) const {
        const u32 lane = threadIdx.x % 32, buffer = shared_address(shared.chunks[threadIdx.x / 32]);
        const int top = tile.top + half * 64 + threadIdx.x % GROUP / 32 * 16 + lane / 8, left = tile.left + lane % 8 * 8;
        TC* const corner = at(c, p.c, top, left);
#pragma unroll
        for (int x = 0; x < TILE_N; x += 64) {
#pragma unroll
            for (int piece = 0; piece < 8; piece += 2) {
                u32 w[4];
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const Vec<float, 2> added = HAS_BIAS ? load<2>(biases + x + 8 * (piece + i / 2) + lane % 4 * 2) : Vec<float, 2>{};
                    T pair[2];
#pragma unroll
                    for (int j = 0; j < 2; j++) {
                        const T in[] = {sums[x / 2 + 4 * piece + 2 * i + j], added[j], 0, 0, 0};
                        T out[2];
                        PROGRAM
                        pair[j] = out[0];
                    }
                    const Vec<TC, 2> rounded = convert_all<TC>(Vec<T, 2>{pair[0], pair[1]});
                    memcpy(&w[i], &rounded, sizeof(w[i]));
                }
                store_matrices(buffer + lane % 16 * 128 + ((piece + lane / 16) ^ lane % 8) * 16, w);
            }
            __syncwarp();
#pragma unroll
            for (int y = 0; y < 16; y += 4) {
                uint4 eight;
                asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(eight.x), "=r"(eight.y), "=r"(eight.z), "=r"(eight.w)
                             : "r"(buffer + (y + lane / 8) * 128 + (lane % 8 ^ (y + lane / 8) % 8) * 16));
                if (top + y < p.m && left + x < p.n) *reinterpret_cast<uint4*>(corner + u64(y) * u32(p.c.row) + x) = eight;
            }
            __syncwarp();
        }
    }

    // As in the general epilogue, the other group takes the lower half of a block's last tile.
    static INLINE float4* handed(Shared& shared) { return reinterpret_cast<float4*>(shared.stages) + threadIdx.x % GROUP; }

    INLINE void run(Shared& shared, Sums& sums, int group, bool last) const {
        share_bias(shared, group);
        if (last) {
#pragma unroll
            for (int i = 0; i < HALF_FLOATS; i += 4) handed(shared)[i / 4 * GROUP] = {sums[1][i], sums[1][i + 1], sums[1][i + 2], sums[1][i + 3]};
            asm volatile("bar.arrive 4, %0;" ::"n"(2 * GROUP) : "memory");
        }
#pragma unroll 1
        for (int half = 0; half < 2 - last; half++) {
            finish_half(shared, sums[0], shared.bias[group], half);
#pragma unroll
            for (int i = 0; i < HALF_FLOATS; i++) sums[0][i] = sums[1][i];
        }
    }

    INLINE void take_over(Shared& shared, int group) const {
        float sums[HALF_FLOATS];
        asm volatile("bar.sync 4, %0;" ::"n"(2 * GROUP) : "memory");
#pragma unroll
        for (int i = 0; i < HALF_FLOATS; i += 4) {
            const float4 four = handed(shared)[i / 4 * GROUP];
            sums[i] = four.x, sums[i + 1] = four.y, sums[i + 2] = four.z, sums[i + 3] = four.w;
        }
        finish_half(shared, sums, shared.bias[1 - group], 1);
    }
};

INLINE void consume(Shared& shared, SimpleEpilogue epilogue, int group) {
    const Problem& p = epilogue.p;
    const u32 clusters = gridDim.x / CLUSTER;
    Ring ring;
    ring.skip(group * p.k_steps);
    Sums sums = {};
    u32 index = blockIdx.x / CLUSTER + group * clusters;
    for (; index < p.tiles; index += 2 * clusters) {
        // The groups take turns, through barriers 1 and 2, so that neither is ever a lap ahead on the ring.
        if (index >= clusters) asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(2 * GROUP) : "memory");
        epilogue.tile = locate(p, index);
        if (SIMPLE) epilogue.fetch_bias();
        u32 previous = 0;
        int step = 0;
#pragma unroll 1
        do {
            barrier_wait(shared_address(&shared.full[ring.stage]), ring.parity);
            multiply_stage(sums, shared_address(shared.stages[ring.stage]), step == 0);
            if (step == max(p.k_steps - 8, 0)) epilogue.warm();
            wgmma_wait<1>();
            if (step > 0) release(shared, previous);
            previous = ring.stage;
            ring.advance();
        } while (++step < p.k_steps);
        if (index + clusters < p.tiles) asm volatile("bar.arrive %0, %1;" ::"r"(2 - group), "n"(2 * GROUP) : "memory");
        wgmma_wait<0>();
        pin(sums);
        release(shared, previous);
        ring.skip(p.k_steps);
        const bool last = index + clusters >= p.tiles;
#if SIMPLE
        epilogue.run(shared, sums, group, last);
#else
        if (last) Epilogue::hand_over(shared, sums);
        epilogue.Epilogue::run(sums, shared.chunks[threadIdx.x / 32], last);
#endif
    }
    if (index - clusters < p.tiles) {  // The other group has the last tile.
        epilogue.tile = locate(p, index - clusters);
#if SIMPLE
        epilogue.take_over(shared, group);
#else
        epilogue.Epilogue::take_over(shared);
#endif
    }
}

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(3 * GROUP, 1)
matmul_wgmma(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, TC* c, const TBIAS* bias,
             const TRESIDUAL* residual, TAUX* aux, T alpha, T first, T second, T third, const __grid_constant__ Problem p) {
    extern __shared__ __align__(1024) u8 memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory + (-shared_address(memory) & 1023));
    if (threadIdx.x < STAGES) {
        barrier_init(shared_address(&shared.full[threadIdx.x]), 1);
        barrier_init(shared_address(&shared.empty[threadIdx.x]), GROUP / 32 * CLUSTER);
    }
    __syncthreads();
    cluster_start();
    await_earlier_kernels();

    const int group = __shfl_sync(~0u, threadIdx.x / GROUP, 0);
    if (group == 2) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
        if (__shfl_sync(~0u, threadIdx.x / 32, 0) == 2 * GROUP / 32 && is_elected()) produce(shared, a, b, p);
        __syncwarp();
        cluster_end();
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
        consume(shared, SimpleEpilogue{{p, c, bias, residual, aux, {alpha, first, second, third}}}, group);
        cluster_end();
    }
}
