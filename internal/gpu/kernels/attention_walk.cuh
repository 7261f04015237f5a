// How the attention kernels for tensor cores move their tiles, and mask their scores.
//
// A block has TEAMS teams, which share a ring of stages. A stage holds STEP
// tokens of two tensors. Features are padded with zeros to DIM.

#include "attention_mma.cuh"
#include "attention_redo.cuh"
#include "group.cuh"

#define ATTENTION_KERNEL extern "C" __global__ void __launch_bounds__(TEAMS * TEAM, RESIDENT)

constexpr int BLOCK_ROWS = TEAMS * TEAM_ROWS, OWN_BYTES = TEAM_ROWS * TOKEN_BYTES, TILE_BYTES = STEP * TOKEN_BYTES;
// With wgmma, a step's last product still reads its stage during the next step.
constexpr int AHEAD = STAGES - 1 - WGMMA;
constexpr float LOG2_E = 1.44269504089f;

// Shared memory holds the stages, then the teams' own tiles, then whatever else a kernel needs.
extern __shared__ __align__(1024) u8 memory[];

INLINE u32 stage_tile(u32 stage, int which) { return shared_address(memory) + (2 * stage + which) * TILE_BYTES; }
INLINE u32 own_tile(int which, int team) { return stage_tile(STAGES, 0) + (which * TEAMS + team) * OWN_BYTES; }

// The shuffle tells the compiler that a warp agrees on the value.
INLINE int team_index() { return TEAMS == 1 ? 0 : __shfl_sync(~0u, threadIdx.x / TEAM, 0); }
INLINE int warp_offset() { return threadIdx.x % TEAM / 32 * 16; }

// copy_tokens has THREADS threads copy COUNT tokens, of which so many exist, to a tile of ROWS rows, from row top on.
template <int THREADS, int COUNT, int ROWS>
INLINE void copy_tokens(u32 tile, u32 top, const T* from, u32 stride, int exist, int features) {
    constexpr int CHUNKS = DIM / 8, APART = THREADS / CHUNKS;
    const u32 chunk = threadIdx.x % CHUNKS, row = threadIdx.x % THREADS / CHUNKS;
    const int room = 8 * chunk < features ? exist - int(row) : 0;
    const u8* source = reinterpret_cast<const u8*>(from) + (2 * row * stride + 16 * chunk);
#pragma unroll
    for (int i = 0; i < COUNT; i += APART) {
        const u32 offset = APART % 8 == 0 ? place<ROWS>(top + row, chunk) + i * LINE_BYTES : place<ROWS>(top + row + i, chunk);
        if (COUNT % APART == 0 || row + i < COUNT) copy_chunk(tile + offset, source + 2 * i * stride, i < room);
    }
}

// Tokens are the rows of one head.
struct Tokens {
    const T* start;
    u32 stride;
    int count, features;

    INLINE Tokens(const T* tensor, const Strides& s, int batch, int head, int count, int features)
        : start(tensor + s.at(batch, head, 0)), stride(s.token), count(count), features(features) {}

    INLINE const T* at(u32 token) const { return start + u64(token) * stride; }

    // fetch has the block start the copy of a step's tokens.
    INLINE void fetch(u32 tile, int first) const { copy_tokens<TEAMS * TEAM, STEP, STEP>(tile, 0, at(first), stride, count - first, features); }

    // fetch_own has a warp start the copy of its 16 tokens.
    INLINE void fetch_own(const Owned& own, int first) const {
        copy_tokens<32, 16, TEAM_ROWS>(own.address, warp_offset(), at(first), stride, count - first, features);
    }

    // write stores a warp's sums, each row times its factor. Neighbours trade pairs, so that a row gets whole sectors.
    INLINE void write(int first, Sums<DIM>& sums, float upper_factor, float lower_factor) const {
        const bool odd = lane() % 2;
        const int column = lane() % 2 * 8 + lane() / 2 % 2 * 4;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float factor = half ? lower_factor : upper_factor;
            const int token = first + own_row(half), room = token < count ? features - column : 0;
            T* to = const_cast<T*>(at(token)) + column;
#pragma unroll
            for (int n = 0; n < DIM; n += 16) {
                const float* four = sums.at + n / 2 + 2 * half;
                const u32 near = pack_halves<T>(four[0] * factor, four[1] * factor), far = pack_halves<T>(four[4] * factor, four[5] * factor);
                const u32 traded = exchange(odd ? near : far, 1);
                if (n < room) *reinterpret_cast<uint2*>(to + n) = odd ? uint2{traded, far} : uint2{near, traded};
            }
        }
    }
};

// A Ring takes a block through its steps. Fetch starts the copies of the next step, to the stage that it is given.
template <class Fetch> struct Ring {
    Fetch fetch;
    int steps, step = -AHEAD;
    u32 stage = STAGES - AHEAD;

    // The copies of the teams' own tiles have been started.
    INLINE Ring(int steps, Fetch fetch) : fetch(fetch), steps(steps) {
        commit_copies();
#pragma unroll
        for (int i = 0; i < AHEAD; i++) refill(), advance();
    }

    template <class... O> INLINE void hold(O&... owned) {
        await_copies<AHEAD>();
        __syncwarp();
        (owned.hold(), ...);
    }

    // A step is: await, refill, advance. Between the first and the last, its stage can be read.
    INLINE void await() {
        await_copies<AHEAD - 1>();
        publish();
        asm volatile("bar.sync 0;" ::: "memory");
    }
    INLINE void refill() {
        if (step + AHEAD < steps) fetch(stage + AHEAD - (stage + AHEAD < STAGES ? 0 : STAGES));
        commit_copies();
    }
    INLINE void advance() { step++, stage = stage + 1 < STAGES ? stage + 1 : 0; }

    // idle_until passes over steps in which only other teams have work.
    INLINE void idle_until(int end) {
#pragma unroll 1
        for (; TEAMS > 1 && step < end; advance()) await(), refill();
    }
};

// KeyWalk is the walk of a team that owns queries.
struct KeyWalk {
    Job job;
    int team, team_top, top;  // the first query of the team, and of the warp

    INLINE KeyWalk(const Schedule& schedule)
        : job(schedule, true), team(team_index()), team_top(job.tile * BLOCK_ROWS + team * TEAM_ROWS), top(team_top + warp_offset()) {}

    INLINE int team_steps(const Problem& p) const { return team_top < p.queries ? (p.keys_seen(team_top + TEAM_ROWS) + STEP - 1) / STEP : 0; }

    INLINE int block_steps(const Problem& p) const { return (p.keys_seen((job.tile + 1) * BLOCK_ROWS) + STEP - 1) / STEP; }

    INLINE auto ring(const Problem& p, const T* k, const T* v) const {
        const int kv_head = job.head / p.group;
        const Tokens keys(k, p.k, job.batch, kv_head, p.keys, p.dim), values(v, p.v, job.batch, kv_head, p.keys, p.value_dim);
        return Ring(block_steps(p), [=, first = 0](u32 stage) mutable {
            keys.fetch(stage_tile(stage, 0), first), values.fetch(stage_tile(stage, 1), first);
            first += STEP;
        });
    }

    // hide gives -Inf to the keys that do not exist, or that the causal rule hides.
    INLINE void hide(const Problem& p, Sums<STEP>& s, int first) const {
        if (first + STEP <= min(team_top + 1 + p.diagonal, p.keys)) return;
        int seen[2];
#pragma unroll
        for (int half = 0; half < 2; half++) seen[half] = min(top + own_row(half) + 1 + p.diagonal, p.keys) - first - own_column();
#pragma unroll
        for (int i = 0; i < s.SIZE; i++) s[i] = s.column_step(i) < seen[s.half_of(i)] ? s[i] : -INFINITY;
    }
};

// A MaskTile is the mask for a warp's scores, with the keys across or down. A
// mask that is the same for all queries (BY_KEY) is small enough to read ahead,
// and so is one whose neighbouring keys can be read together (IN_PAIRS).
// Positions beyond the mask read its edge. BIASED adds a second such tensor; a bias alone comes as the mask.
template <bool KEYS_ACROSS> struct MaskTile {
    static constexpr int AHEAD_COUNT = KEYS_ACROSS ? STEP / 32 : 2;
    const Problem& p;
    const MASK* mask;
    const BIAS* second;
    int top, left;
    MASK ahead[AHEAD_COUNT];
    Word<2 * sizeof(MASK)> pairs[STEP / 4];

    INLINE MaskTile(const Problem& p, const MASK* all, const BIAS* bias, int batch, int head, int top, int left)
        : p(p), mask(all + p.mask.at(batch, head, 0)), second(bias + p.bias.at(batch, head, 0)), top(top) {
        move_to(left);
    }

    // move_to starts the loads for the tile that begins at a column.
    INLINE void move_to(int column) {
        left = column;
#pragma unroll
        for (int i = 0; i < STEP / 4 * IN_PAIRS; i++) {
            const MASK* row = mask + query_offset(top + own_row(i % 2));
            pairs[i] = *reinterpret_cast<const Word<2 * sizeof(MASK)>*>(row + u32(min(left + i / 2 * 8 + own_column(), p.keys - 2)));
        }
#pragma unroll
        for (int i = 0; i < AHEAD_COUNT * BY_KEY; i++) ahead[i] = mask[key_offset(KEYS_ACROSS ? left + 32 * i + lane() : top + own_row(i))];
    }

    INLINE u64 key_offset(int key) const { return u64(u32(min(key, p.keys - 1))) * u32(p.mask_key); }
    INLINE u64 query_offset(int query) const { return u64(u32(min(query, p.queries - 1))) * u32(p.mask.token); }

    INLINE float second_at(int query, int key) const {
        return widen(second[u64(u32(min(query, p.queries - 1))) * u32(p.bias.token) + u64(u32(min(key, p.keys - 1))) * u32(p.bias_key)]);
    }

    // apply turns dot products into scores.
    INLINE void apply(Sums<STEP>& s, float scale) const {
#pragma unroll
        for (int i = 0; i < s.SIZE; i++) {
            if (s.half_of(i)) continue;
            const int column = s.column_step(i) + own_column();
            float bias[2];
            if constexpr (BY_KEY && KEYS_ACROSS) bias[0] = bias[1] = __shfl_sync(~0u, bias_of(ahead[i / 16]), column % 32);
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const int row = top + own_row(half);
                if constexpr (IN_PAIRS) {
                    MASK pair[2];
                    memcpy(pair, &pairs[i / 4 * 2 + half], sizeof(pair));
                    bias[half] = bias_of(pair[i % 2]);
                }
                if constexpr (!BY_KEY && !IN_PAIRS && KEYS_ACROSS) bias[half] = bias_of((mask + query_offset(row))[key_offset(left + column)]);
                if constexpr (!BY_KEY && !KEYS_ACROSS) bias[half] = bias_of((mask + key_offset(row))[query_offset(left + column)]);
                if constexpr (BY_KEY && !KEYS_ACROSS) bias[half] = bias_of(ahead[half]);
                if constexpr (BIASED) bias[half] += KEYS_ACROSS ? second_at(row, left + column) : second_at(left + column, row);
                s[i + 2 * half] = s[i + 2 * half] * scale + bias[half];
            }
        }
    }
};

// A DropoutTile says which of a warp's weights dropout keeps. Each lane draws a part of the tile, and the others ask it.
template <bool KEYS_ACROSS> struct DropoutTile {
    static constexpr int SPAN = STEP / 2;
    // With the keys across, this is SPAN keys of one of the lane's two rows. Otherwise it is the 16 keys of two queries.
    u32 drawn = 0;

    INLINE DropoutTile(const Dropout& dropout, const Problem& p, int batch, int head, int top, int left) {
        if constexpr (DROPOUT && KEYS_ACROSS) {
            drawn = dropout.kept<SPAN>(p, p.row(batch, head, top + own_row(lane() % 2)), left + lane() / 2 % 2 * SPAN);
        } else if constexpr (DROPOUT) {
            const i64 row = p.row(batch, head, left + 2 * lane());
            drawn = dropout.kept<16>(p, row, top) | dropout.kept<16>(p, row + 1, top) << 16;
        }
    }

    // apply multiplies by 0, or by the factor where a weight is kept.
    INLINE void apply(Sums<STEP>& s, float factor) const {
        if constexpr (!DROPOUT) return;
        u32 words[KEYS_ACROSS ? 4 : STEP / 8];
#pragma unroll
        for (int n = 0; n < sizeof(words) / 4; n++) {
            if constexpr (KEYS_ACROSS) words[n] = __shfl_sync(~0u, drawn, lane() / 4 * 4 + n) >> own_column();
            else words[n] = __shfl_sync(~0u, drawn, 4 * n + lane() % 4) >> own_row(0);
        }
#pragma unroll
        for (int i = 0; i < s.SIZE; i++) {
            const int word = KEYS_ACROSS ? s.column_step(i) / SPAN * 2 + s.half_of(i) : i / 4;
            const int bit = KEYS_ACROSS ? s.column_step(i) % SPAN : i % 2 * 16 + 8 * s.half_of(i);
            s[i] *= words[word] >> bit & 1 ? factor : 0;
        }
    }
};

// rows_with_nan has a bit for each of a warp's 16 rows whose sums hold a NaN, and for some that hold infinities.
INLINE u32 rows_with_nan(Sums<DIM>& sums) {
    float totals[2] = {};
#pragma unroll
    for (int i = 0; i < sums.SIZE; i++) totals[sums.half_of(i)] += sums[i];
    return __reduce_or_sync(~0u, u32(totals[0] != totals[0]) << own_row(0) | u32(totals[1] != totals[1]) << own_row(1));
}

struct MaskBias {
    const Problem& p;
    const MASK* mask;
    const BIAS* bias;

    INLINE float operator()(int batch, int head, int query, int key) const {
        const float added = MASKED ? bias_of(mask[p.mask.at(batch, head, query) + key * p.mask_key]) : 0;
        return BIASED && added != -INFINITY ? added + widen(bias[p.bias.at(batch, head, query) + key * p.bias_key]) : added;
    }
};

typedef Redo<8, MaskBias> TensorRedo;

// redo_rows calls redo with each of a set of a warp's tokens, from top on, that is one of the count that exist.
template <class Call> INLINE void redo_rows(u32 rows, int top, int count, Call redo) {
    __syncwarp();  // The warp's own results come first.
#pragma unroll 1
    for (; rows != 0 && top + __ffs(rows) <= count; rows &= rows - 1) redo(top + __ffs(rows) - 1);
}

// A shift is what the gradient takes off a query's scores: its lse, in the base that probability_exponent wants.
// It is +Inf for a query that sees nothing, or does not exist, so that its p is 0.
INLINE float shift_of(float lse) { return lse == -INFINITY ? INFINITY : MASKED ? lse : lse * LOG2_E; }

// probability_exponent gives log₂ p from a score or, with no mask, a dot product.
// A mask's values may be too large to multiply before the subtraction.
INLINE float probability_exponent(float s, float scale, float shift) { return MASKED ? (s - shift) * LOG2_E : s * (scale * LOG2_E) - shift; }
