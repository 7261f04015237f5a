// Attention for any float type, head size and chip, without tensor cores.
//
// A block takes square tiles of scores. Features go through shared memory a
// tile's width at a time, and blocks along y take that many of the results' each.

#include "attention_redo.cuh"
#include "group.cuh"

typedef Wide<T> Real;

constexpr int THREADS = 128, LANES = 16, VEC = 16 / sizeof(Real), TILE = LANES * VEC, ROWS = TILE * LANES / THREADS;

typedef Real Buffer[TILE][TILE + VEC];
__shared__ __align__(16) Buffer left, right;

// A Part is a thread's share of a tile: ROWS rows, and VEC columns.
typedef Vec<Real, VEC> Part[ROWS];

INLINE int row_of(int i) { return threadIdx.x / LANES + i * (THREADS / LANES); }
INLINE int token_of(int j) { return threadIdx.x % LANES + j * LANES; }
INLINE int feature_of(int j) { return blockIdx.y * TILE + threadIdx.x % LANES * VEC + j; }

// Tokens are the rows of one head, from some token on.
struct Tokens {
    const T* start;
    i64 stride;
    int count, features;

    INLINE Tokens(const T* tensor, const Strides& s, int batch, int head, int first, int end, int features)
        : start(tensor + s.at(batch, head, first)), stride(s.token), count(end - first), features(features) {}

    // stage fills a buffer, with zeros beyond the tensor.
    INLINE void stage(Buffer& to, int first_feature) const {
        constexpr int APART = THREADS / TILE, BATCH = TILE / APART / 2;
        const int column = threadIdx.x % TILE, rows = first_feature + column < features ? count : 0;
        const T* from = start + threadIdx.x / TILE * stride + first_feature + column;
#pragma unroll 1
        for (int row = threadIdx.x / TILE; row < TILE; row += BATCH * APART) {
            T values[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++, from += APART * stride) values[i] = row + i * APART < rows ? *from : T{};
#pragma unroll
            for (int i = 0; i < BATCH; i++) to[row + i * APART][column] = widen(values[i]);
        }
    }
};

// accumulate adds left's rows times the VEC × VEC squares of right that square(k) reads.
template <class Square> INLINE void accumulate(Part& sums, int depth, Square square) {
#pragma unroll 1
    for (int k = 0; k < min(depth, TILE); k += VEC) {
        Real b[VEC][VEC];
        square(b, k);
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            const Vec<Real, VEC> a = load<VEC>(&left[row_of(i)][k]);
#pragma unroll
            for (int n = 0; n < VEC * VEC; n++) sums[i][n % VEC] += a[n / VEC] * b[n / VEC][n % VEC];
        }
    }
}

// add_dots adds a·bᵀ.
INLINE void add_dots(Part& sums, const Tokens& a, const Tokens& b) {
#pragma unroll 1
    for (int first = 0; first < a.features; first += TILE) {
        __syncthreads();
        a.stage(left, first), b.stage(right, first);
        __syncthreads();
        accumulate(sums, a.features - first, [](Real (&square)[VEC][VEC], int k) {
#pragma unroll
            for (int j = 0; j < VEC; j++) {
                const Vec<Real, VEC> features = load<VEC>(&right[token_of(j)][k]);
#pragma unroll
                for (int n = 0; n < VEC; n++) square[n][j] = features[n];
            }
        });
    }
}

// add_mix adds weights·b, for the block's features.
INLINE void add_mix(Part& sums, const Part& weights, const Tokens& b) {
    if (blockIdx.y * TILE >= b.features) return;
    __syncthreads();
#pragma unroll
    for (int n = 0; n < ROWS * VEC; n++) left[row_of(n / VEC)][token_of(n % VEC)] = weights[n / VEC][n % VEC];
    b.stage(right, blockIdx.y * TILE);
    __syncthreads();
    accumulate(sums, b.count, [](Real (&square)[VEC][VEC], int k) {
#pragma unroll
        for (int n = 0; n < VEC; n++) {
            const Vec<Real, VEC> features = load<VEC>(&right[k + n][threadIdx.x % LANES * VEC]);
#pragma unroll
            for (int j = 0; j < VEC; j++) square[n][j] = features[j];
        }
    });
}

// write stores the sums times a factor, through shared memory so that a warp writes adjacent features.
INLINE void write(const Tokens& to, const Part& sums, Real factor) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < ROWS; i++) store(&left[row_of(i)][threadIdx.x % LANES * VEC], sums[i]);
    __syncthreads();
    const int column = threadIdx.x % TILE, feature = blockIdx.y * TILE + column;
    if (feature >= to.features) return;
#pragma unroll 1
    for (int row = threadIdx.x / TILE; row < min(to.count, TILE); row += THREADS / TILE) {
        const_cast<T*>(to.start)[row * to.stride + feature] = convert<T>(left[row][column] * factor);
    }
}

enum MaskKind { NO_MASK, BOOL_MASK, NARROW_MASK, WIDE_MASK };

// A Scorer turns the dot products of one head into scores.
struct Scorer {
    const Problem& p;
    const void *mask, *bias;  // A bias alone comes as the mask.
    int mask_kind, bias_kind;
    Real scale;

    // finish takes a tile with the keys across or down. What the mask adds waits in left.
    template <bool KEYS_ACROSS> INLINE void finish(Part& dots, int batch, int head, int first_query, int first_key) const {
        const bool unmasked = mask_kind == NO_MASK && first_query + TILE <= p.queries && first_key + TILE <= p.keys_seen(first_query + 1);
        if (!unmasked) {
            __syncthreads();
            const int key = first_key + threadIdx.x % TILE;
#pragma unroll 2
            for (int row = threadIdx.x / TILE; row < TILE; row += THREADS / TILE) {
                const int query = first_query + row;
                const bool seen = query < p.queries && key < p.keys_seen(query + 1);
                left[row][threadIdx.x % TILE] = seen ? (*this)(batch, head, query, key) : -INFINITY;
            }
            __syncthreads();
        }
#pragma unroll
        for (int n = 0; n < ROWS * VEC; n++) {
            const int row = row_of(n / VEC), column = token_of(n % VEC);
            const Real added = unmasked ? 0 : KEYS_ACROSS ? left[row][column] : left[column][row];
            Real& score = dots[n / VEC][n % VEC];
            // A plain softmax adds -Inf like any other value. Keys that do not exist are zeros, so it holds for them too.
            score = added == -INFINITY && !p.plain ? added : score * scale + added;
        }
    }

    static INLINE Real read(const void* tensor, int kind, i64 at) {
        if (kind == NO_MASK) return 0;
        if (kind == BOOL_MASK) return bias_of(static_cast<const u8*>(tensor)[at]);
        return kind == WIDE_MASK ? static_cast<const Real*>(tensor)[at] : widen(static_cast<const T*>(tensor)[at]);
    }

    // This is what the mask and the bias add to a score.
    INLINE Real operator()(int batch, int head, int query, int key) const {
        const Real added = read(mask, mask_kind, p.mask.at(batch, head, query) + key * p.mask_key);
        return BIASED && added != -INFINITY ? added + read(bias, bias_kind, p.bias.at(batch, head, query) + key * p.bias_key) : added;
    }
};

// Every kernel that makes scores begins with SCORE_INPUTS, and ends with SCORE_SETTINGS.
#define SCORE_INPUTS const T* q, const T* k, const T* v, const void* mask, const void* bias
#define SCORE_SETTINGS Real scale, DROPOUT_PARAMETERS, int mask_kind, int bias_kind

// kept_bits says which keys of a tile dropout keeps, for each query.
__shared__ u32 kept_bits[TILE][TILE / 32];

INLINE void draw_tile(const Dropout& dropout, const Problem& p, int batch, int head, int first_query, int first_key) {
    if constexpr (!DROPOUT) return;
    __syncthreads();
    const int query = threadIdx.x % TILE, word = threadIdx.x / TILE;
    if (word < TILE / 32) kept_bits[query][word] = dropout.kept<32>(p, p.row(batch, head, first_query + query), first_key + 32 * word);
    __syncthreads();
}

// drop multiplies a tile by the factors that draw_tile chose.
template <bool KEYS_ACROSS> INLINE void drop(const Dropout& dropout, Part& part) {
    if constexpr (!DROPOUT) return;
#pragma unroll
    for (int n = 0; n < ROWS * VEC; n++) {
        const int row = row_of(n / VEC), column = token_of(n % VEC), query = KEYS_ACROSS ? row : column, key = KEYS_ACROSS ? column : row;
        part[n / VEC][n % VEC] *= kept_bits[query][key / 32] >> key % 32 & 1 ? dropout.factor : 0;
    }
}

typedef Redo<1, Scorer> TiledRedo;

INLINE TiledRedo tiled_redo(const Scorer& scorer, const Dropout& dropout, const T* q, const T* k, const T* v, int batch) {
    return {scorer.p, q, k, v, scorer, dropout, scorer.scale, batch, int(blockIdx.y * TILE), int(blockIdx.y * TILE + TILE)};
}

// rows_with_nan has a bit for each of a thread's rows in which its sums hold a NaN.
INLINE u32 rows_with_nan(const Part& sums) {
    u32 rows = 0;
#pragma unroll
    for (int n = 0; n < ROWS * VEC; n++) rows |= u32(sums[n / VEC][n % VEC] != sums[n / VEC][n % VEC]) << n / VEC;
    return rows;
}

// redo_rows has a warp call redo with each token, of the count that exist, for which one of its threads has a bit.
template <class Call> INLINE void redo_rows(u32 rows, int top, int count, Call redo) {
    if (!__syncthreads_or(rows != 0)) return;  // The block's own results come first.
#pragma unroll 1
    for (int n = 0; n < ROWS * 32 / LANES; n++) {
        const int i = n % ROWS, lanes = n / ROWS * LANES, token = top + __shfl_sync(~0u, row_of(i), lanes);
        if (__ballot_sync(~0u, rows >> i & 1) >> lanes & (1 << LANES) - 1 && token < count) redo(token);
    }
}

// One copy of the long double-precision routine is enough.
__noinline__ double exponential(double x) { return exp(x); }
INLINE float exponential(float x) { return __expf(x); }

#if !BACKWARD

KERNEL(THREADS) attention_forward(SCORE_INPUTS, T* out, Real* lse, Real* correction, Fault* fault,
                                  const __grid_constant__ Problem p, Schedule schedule, SCORE_SETTINGS) {
    const Job job(schedule, true);
    const Scorer scorer = {p, mask, bias, mask_kind, bias_kind, scale};
    const Dropout dropout(DROPOUT_ARGUMENTS);
    const int top = job.tile * TILE, kv_head = job.head / p.group, end = p.keys_seen(top + TILE);
    Part sums = {};
    Real largest[ROWS], total[ROWS] = {};
#pragma unroll
    for (int i = 0; i < ROWS; i++) largest[i] = -INFINITY;
#pragma unroll 1
    for (int first = 0; first < end; first += TILE) {
        Part s = {};
        add_dots(s, Tokens(q, p.q, job.batch, job.head, top, p.queries, p.dim), Tokens(k, p.k, job.batch, kv_head, first, end, p.dim));
        scorer.finish<true>(s, job.batch, job.head, top, first);
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            Real most = largest[i];
#pragma unroll
            for (int j = 0; j < VEC; j++) most = fmax(most, s[i][j]);
#pragma unroll
            for (int step = LANES / 2; step > 0; step /= 2) most = fmax(most, exchange(most, step));
            const Real shift = most == -INFINITY ? 0 : most, kept = exponential(largest[i] - shift);
            largest[i] = most, total[i] *= kept;
#pragma unroll
            for (int j = 0; j < VEC; j++) sums[i][j] *= kept, total[i] += s[i][j] = exponential(s[i][j] - shift);
        }
        draw_tile(dropout, p, job.batch, job.head, top, first);
        drop<true>(dropout, s);
        add_mix(sums, s, Tokens(v, p.v, job.batch, kv_head, first, end, p.value_dim));
    }
    u32 guarded_rows = 0;
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        const Real sum = group_sum(total[i], LANES), share = 1 / sum;
        guarded_rows |= u32(p.guarded && !(sum > 0)) << i;
#pragma unroll
        for (int j = 0; j < VEC; j++) sums[i][j] = sum == 0 && !p.plain ? 0 : sums[i][j] * share;
        const int query = top + row_of(i);
        if (feature_of(0) == 0 && query < p.queries) Totals{lse, correction}.write(p.row(job.batch, job.head, query), largest[i], sum);
    }
    write(Tokens(out, p.out, job.batch, job.head, top, p.queries, p.value_dim), sums, 1);
    redo_rows(p.plain ? guarded_rows : rows_with_nan(sums), top, p.queries, [&](int query) {
        const TiledRedo redo = tiled_redo(scorer, dropout, q, k, v, job.batch);
        if (!p.plain) return redo.result(out, {}, job.head, query);
        redo.clear_weights(out, job.head, query);
        if (same_type<T, f16> && fault) redo.watch(fault, job.head, query, 1);
    });
}

#else

// Notes are what the gradient needs of each query of a tile.
struct Notes {
    Real lse[TILE];    // +Inf for a query that sees nothing, or does not exist, so that its p is 0
    Real delta[TILE];  // Σ dout ⊙ out

    INLINE void read(const Problem& p, const Real* lses, const Real* deltas, i64 list, int first) {
        __syncthreads();
        if (threadIdx.x >= TILE) return;
        const int query = first + threadIdx.x;
        const Real given = query < p.queries ? lses[list * p.queries + query] : -INFINITY;
        lse[threadIdx.x] = given == -INFINITY ? INFINITY : given;
        delta[threadIdx.x] = given == -INFINITY ? 0 : deltas[list * p.queries + query];
    }

    // differentiate turns scores into p, and dout·vᵀ into ds.
    template <bool KEYS_ACROSS> INLINE void differentiate(Part& s, Part& ds) const {
#pragma unroll
        for (int n = 0; n < ROWS * VEC; n++) {
            const int i = n / VEC, j = n % VEC, query = KEYS_ACROSS ? row_of(i) : token_of(j);
            s[i][j] = exponential(s[i][j] - lse[query]);
            ds[i][j] = s[i][j] * (ds[i][j] - delta[query]);
        }
    }
};
__shared__ Notes notes;

// attention_deltas gives each query LANES threads.
KERNEL(THREADS) attention_deltas(const T* out, const T* dout, Real* deltas, const __grid_constant__ Problem p, Schedule schedule) {
    const Job job(schedule, false);
    const int query = job.tile * (THREADS / LANES) + threadIdx.x / LANES, end = query < p.queries ? p.value_dim : 0;
    out += p.out.at(job.batch, job.head, query), dout += p.dout.at(job.batch, job.head, query);
    Real sum = 0;
#pragma unroll 4
    for (int i = threadIdx.x % LANES; i < end; i += LANES) sum += widen(out[i]) * widen(dout[i]);
    sum = group_sum(sum, LANES);
    if (threadIdx.x % LANES == 0 && query < p.queries) deltas[p.list(job.batch, job.head) * p.queries + query] = sum;
}

KERNEL(THREADS) attention_queries(SCORE_INPUTS, const Real* lse, const T* dout, const Real* deltas,
                                  T* dq, const __grid_constant__ Problem p, Schedule schedule, SCORE_SETTINGS) {
    const Job job(schedule, true);
    const Scorer scorer = {p, mask, bias, mask_kind, bias_kind, scale};
    const Dropout dropout(DROPOUT_ARGUMENTS);
    const int top = job.tile * TILE, kv_head = job.head / p.group, end = p.keys_seen(top + TILE);
    notes.read(p, lse, deltas, p.list(job.batch, job.head), top);
    Part sums = {};
#pragma unroll 1
    for (int first = 0; first < end; first += TILE) {
        const Tokens keys(k, p.k, job.batch, kv_head, first, end, p.dim), values(v, p.v, job.batch, kv_head, first, end, p.value_dim);
        Part s = {}, ds = {};
        add_dots(s, Tokens(q, p.q, job.batch, job.head, top, p.queries, p.dim), keys);
        scorer.finish<true>(s, job.batch, job.head, top, first);
        add_dots(ds, Tokens(dout, p.dout, job.batch, job.head, top, p.queries, p.value_dim), values);
        draw_tile(dropout, p, job.batch, job.head, top, first);
        drop<true>(dropout, ds);
        notes.differentiate<true>(s, ds);
        add_mix(sums, ds, keys);
    }
    write(Tokens(dq, p.dq, job.batch, job.head, top, p.queries, p.dim), sums, scale);
    redo_rows(rows_with_nan(sums), top, p.queries, [&](int query) {
        tiled_redo(scorer, dropout, q, k, v, job.batch).query_gradient({dout, lse, deltas, p.queries}, dq, job.head, query);
    });
}

#define KEYS_BOUNDS THREADS, sizeof(Real) == 4 ? 3 : 1

KERNEL(KEYS_BOUNDS) attention_keys(SCORE_INPUTS, const Real* lse, const T* dout, const Real* deltas,
                               T* dk, T* dv, const __grid_constant__ Problem p, Schedule schedule, SCORE_SETTINGS) {
    const Job job(schedule, false);
    const Scorer scorer = {p, mask, bias, mask_kind, bias_kind, scale};
    const Dropout dropout(DROPOUT_ARGUMENTS);
    const int top = job.tile * TILE;
    Part key_sums = {}, value_sums = {};
#pragma unroll 1
    for (int head = job.head * p.group; head < (job.head + 1) * p.group; head++) {
#pragma unroll 1
        for (int first = p.first_reader(top); first < p.queries; first += TILE) {
            const Tokens queries(q, p.q, job.batch, head, first, p.queries, p.dim), grads(dout, p.dout, job.batch, head, first, p.queries, p.value_dim);
            notes.read(p, lse, deltas, p.list(job.batch, head), first);
            Part s = {}, ds = {};
            add_dots(s, Tokens(k, p.k, job.batch, job.head, top, p.keys, p.dim), queries);
            scorer.finish<false>(s, job.batch, head, first, top);
            add_dots(ds, Tokens(v, p.v, job.batch, job.head, top, p.keys, p.value_dim), grads);
            draw_tile(dropout, p, job.batch, head, first, top);
            drop<false>(dropout, ds);
            notes.differentiate<false>(s, ds);
            drop<false>(dropout, s);
            add_mix(value_sums, s, grads);
            add_mix(key_sums, ds, queries);
        }
    }
    write(Tokens(dk, p.dk, job.batch, job.head, top, p.keys, p.dim), key_sums, scale);
    write(Tokens(dv, p.dv, job.batch, job.head, top, p.keys, p.value_dim), value_sums, 1);
    redo_rows(rows_with_nan(key_sums) | rows_with_nan(value_sums), top, p.keys, [&](int key) {
        tiled_redo(scorer, dropout, q, k, v, job.batch).key_gradients({dout, lse, deltas, p.queries}, dk, dv, job.head, key);
    });
}

#if BIAS_GRADIENT

// A BiasShape is the lengths of the first three axes of the bias's gradient.
struct BiasShape { int batch, heads, queries; };

// attention_bias gives each block a tile of the bias's gradient. The block takes, in order, all the tiles of ds that add to it.
KERNEL(THREADS) attention_bias(SCORE_INPUTS, const Real* lse, const T* dout, const Real* deltas, Real* dbias,
                               const __grid_constant__ Problem p, BiasShape shape, int batches, SCORE_SETTINGS) {
    const Scorer scorer = {p, mask, bias, mask_kind, bias_kind, scale};
    const Dropout dropout(DROPOUT_ARGUMENTS);
    const int across = (p.keys + TILE - 1) / TILE, down = (shape.queries + TILE - 1) / TILE;
    const int first = blockIdx.x % across * TILE, own_top = blockIdx.x / across % down * TILE, list = blockIdx.x / across / down;
    Part sums = {};
    // Along an axis of length 1 these loops visit every position, and along any other only the block's own.
#pragma unroll 1
    for (int batch = list / shape.heads; batch < batches; batch += shape.batch) {
#pragma unroll 1
        for (int head = list % shape.heads; head < p.heads; head += shape.heads) {
#pragma unroll 1
            for (int top = own_top; top < p.queries; top += down * TILE) {
                const int end = p.keys_seen(top + TILE), kv_head = head / p.group;
                if (first >= end) continue;
                notes.read(p, lse, deltas, p.list(batch, head), top);
                Part s = {}, ds = {};
                add_dots(s, Tokens(q, p.q, batch, head, top, p.queries, p.dim), Tokens(k, p.k, batch, kv_head, first, end, p.dim));
                scorer.finish<true>(s, batch, head, top, first);
                add_dots(ds, Tokens(dout, p.dout, batch, head, top, p.queries, p.value_dim), Tokens(v, p.v, batch, kv_head, first, end, p.value_dim));
                draw_tile(dropout, p, batch, head, top, first);
                drop<true>(dropout, ds);
#pragma unroll
                for (int n = 0; n < ROWS * VEC; n++) {
                    const int i = n / VEC, j = n % VEC, query = row_of(i);
                    if (s[i][j] != -INFINITY) sums[i][j] += exponential(s[i][j] - notes.lse[query]) * (ds[i][j] - notes.delta[query]);
                }
            }
        }
    }
    __syncthreads();
#pragma unroll
    for (int n = 0; n < ROWS * VEC; n++) left[row_of(n / VEC)][token_of(n % VEC)] = sums[n / VEC][n % VEC];
    __syncthreads();
    const int column = threadIdx.x % TILE;
    if (first + column >= p.keys) return;
#pragma unroll 1
    for (int row = threadIdx.x / TILE; row < min(shape.queries - own_top, TILE); row += THREADS / TILE) {
        Real sum = left[row][column];
        for (int other = 1; other < TILE && shape.queries == 1; other++) sum += left[other][column];
        dbias[(i64(list) * shape.queries + own_top + row) * p.keys + first + column] = sum;
    }
}

#endif
#endif
