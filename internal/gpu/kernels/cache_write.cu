// Writes the new keys and values to the cache, and the prepared queries, of type Q, to the workspace.

#include "cache_prepare.cuh"

constexpr int WARP_HEADS = 4;

// A token has query_warps warps for its queries, and then key_warps for its keys and as many for its values.
KERNEL(128) cache_write(CACHE_PARAMETERS, TOKEN_PARAMETERS, Q* queries, Divisor token_warps, Divisor tokens, int query_warps, int key_warps) {
    await_earlier_kernels();
    const Cache cache = {CACHE_ARGUMENTS};
    const NewTokens in = {TOKEN_ARGUMENTS};
    u32 token = blockIdx.x * 4 + threadIdx.x / 32;
    const int warp = token_warps.split(token);
    u32 sequence = token;
    const int step = tokens.split(sequence);
    if (sequence >= p.sequences) return;
    const HeadKind kind = warp < query_warps ? QUERY : warp < query_warps + key_warps ? KEY : VALUE;
    const int first = (kind == QUERY ? warp : warp - query_warps - (kind == VALUE ? key_warps : 0)) * WARP_HEADS;
    const int end = kind == QUERY ? p.heads : p.key_heads.value;

    const Sequence given = cache.read_sequence(sequence), s = cache.usable(given);
    Preparer preparer(p, in, token);
    preparer.read_angles();
    Head heads[WARP_HEADS];
#pragma unroll
    for (int i = 0; i < WARP_HEADS; i++) preparer.read(heads[i] = preparer.find(kind, min(first + i, end - 1)));

    if (kind == QUERY) {
        if (warp == 0 && step == 0) cache.check(given);
#pragma unroll
        for (int i = 0; i < WARP_HEADS; i++) {
            if (first + i >= end) return;
            u32 key_head = first + i;
            const int member = p.group.split(key_head);
            Q* to = queries + p.query_row(sequence, key_head, step * p.group.value + member) * p.width();
            preparer.prepare(heads[i], [&](u32 feature, float x) {
                if (p.has_feature(feature)) to[feature] = convert<Q>(step < s.count ? x : 0);
            });
        }
        return;
    }
    const i64 offset = step < s.count ? cache.locate(sequence, first, s.length + step) : -1;
#pragma unroll
    for (int i = 0; i < WARP_HEADS; i++) {
        if (offset < 0 || first + i >= end) return;
        T* to = (kind == KEY ? keys : values) + offset + i64(i) * p.page_length.value * p.width();
        preparer.prepare(heads[i], [&](u32 feature, float x) {
            if (p.has_feature(feature)) to[feature] = convert<T>(x);
        });
    }
}
