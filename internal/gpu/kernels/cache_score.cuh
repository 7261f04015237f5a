// Scores and their bases, in the kernels that attend to a cache on tensor cores.

#include "attention_mma.cuh"
#include "cache.cuh"

// score_of gives a dot product's score. If CAPPED, its error is about 2^-22 of the cap.
INLINE float score_of(const Problem& p, float dot) {
    if constexpr (!CAPPED) return __fmul_rn(dot, p.scale * LOG2_E);
    const float growth = power_of_two(dot * __fdividef(2 * LOG2_E * p.scale, p.soft_cap));
    return p.soft_cap * LOG2_E * (1 - __fdividef(2, 1 + growth));
}

INLINE float row_max(float x) {
    return fold_row(x, [](float a, float b) { return fmax(a, b); });
}

// next_base follows a row's largest score only when that is well ahead, so that most steps need not rescale the sums.
INLINE float next_base(float base, float largest) {
    constexpr float HEADROOM = 6;
    return largest > base + HEADROOM ? largest : base;
}

// kept_share is the factor that brings sums from one base to the next.
INLINE float kept_share(float base, float next) { return next == base ? 1 : power_of_two(base - next); }
