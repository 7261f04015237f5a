// How a warp normalises and rotates the heads of a new token.

#include "cache.cuh"

#define TOKEN_PARAMETERS const X* q, const X* k, const X* v, const float* query_norm, const float* key_norm, const float* cosines, const float* sines
#define TOKEN_ARGUMENTS q, k, v, query_norm, key_norm, cosines, sines

// NewTokens are the operands that describe the new tokens. The norms and the angles may be null.
struct NewTokens {
    const X *q, *k, *v;
    const float *query_norm, *key_norm, *cosines, *sines;
};

enum HeadKind { QUERY, KEY, VALUE };

// mark_overflow gives NaN for a key's feature that would be infinite in a float16 cache.
INLINE float mark_overflow(HeadKind kind, float x) { return same_type<T, f16> && kind == KEY && fabs(x) >= 65520 ? NAN : x; }

constexpr int LANE_PAIRS = DIM / 64;

// A Head is a lane's share of a head. It is found, read and prepared in three steps, so that several reads can be under way.
struct Head {
    HeadKind kind;
    const X* from;
    const float* norm;  // or null
    X x[LANE_PAIRS][2];
    float weight[LANE_PAIRS][2];
};

// A Preparer gives each lane pairs of features: those that turn together, and then neighbours among the rest.
struct Preparer {
    const Problem& p;
    const NewTokens& in;
    i64 token;  // among those of all sequences
    const float *cosines, *sines;
    u32 feature[LANE_PAIRS][2];
    float cosine[LANE_PAIRS], sine[LANE_PAIRS];

    static INLINE int pair(int i) { return threadIdx.x % 32 + 32 * i; }

    INLINE Preparer(const Problem& p, const NewTokens& in, i64 token)
        : p(p), in(in), token(token), cosines(in.cosines + token * p.pairs + pair(0)), sines(in.sines + token * p.pairs + pair(0)) {
#pragma unroll
        for (int i = 0; i < LANE_PAIRS; i++) {
            const bool apart = pair(i) < p.pairs && !p.interleaved;
            feature[i][0] = apart ? pair(i) : 2 * pair(i);
            feature[i][1] = feature[i][0] + (apart ? p.pairs : 1);
        }
    }

    INLINE Head find(HeadKind kind, int head) const {
        const X* from = (kind == QUERY ? in.q : kind == KEY ? in.k : in.v) + token * p.token_strides[kind] + i64(head) * p.width();
        return {kind, from, kind == QUERY ? in.query_norm : kind == KEY ? in.key_norm : nullptr};
    }

    INLINE void read_angles() {
#pragma unroll
        for (int i = 0; i < LANE_PAIRS; i++) {
            cosine[i] = pair(i) < p.pairs ? cosines[32 * i] : 1;
            sine[i] = pair(i) < p.pairs ? sines[32 * i] : 0;
        }
    }

    INLINE void read(Head& h) const {
#pragma unroll
        for (int i = 0; i < 2 * LANE_PAIRS; i++) {
            const u32 at = p.has_feature(feature[i / 2][i % 2]) ? feature[i / 2][i % 2] : 0;
            h.x[i / 2][i % 2] = h.from[at];
            if (NORMED && h.norm) h.weight[i / 2][i % 2] = h.norm[at];
        }
    }

    // prepare calls put with each of the lane's features and its value, which is 0 beyond the width.
    template <class Put> INLINE void prepare(const Head& h, Put put) const {
        float x[LANE_PAIRS][2], squares = 0;
#pragma unroll
        for (int i = 0; i < 2 * LANE_PAIRS; i++) {
            float& value = x[i / 2][i % 2];
            value = p.has_feature(feature[i / 2][i % 2]) ? widen(h.x[i / 2][i % 2]) : 0;
            squares += value * value;
        }
        if (NORMED && h.norm) {
            const float factor = rsqrtf(__fdividef(warp_sum(squares), p.width()) + p.epsilon);
#pragma unroll
            for (int i = 0; i < 2 * LANE_PAIRS; i++) {
                if (p.has_feature(feature[i / 2][i % 2])) x[i / 2][i % 2] = x[i / 2][i % 2] * factor * h.weight[i / 2][i % 2];
            }
        }
#pragma unroll
        for (int i = 0; i < LANE_PAIRS; i++) {
            const bool turns = pair(i) < p.pairs && h.kind != VALUE;
            put(feature[i][0], mark_overflow(h.kind, turns ? x[i][0] * cosine[i] - x[i][1] * sine[i] : x[i][0]));
            put(feature[i][1], mark_overflow(h.kind, turns ? x[i][0] * sine[i] + x[i][1] * cosine[i] : x[i][1]));
        }
    }
};
