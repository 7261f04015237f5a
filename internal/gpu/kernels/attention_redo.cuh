// How the attention kernels keep a NaN or an infinity out of the rows from which it is hidden.
//
// Their products give a hidden pair of a query and a key the weight 0, and 0 times such a value is NaN.
// So when a row of results holds a NaN, its warp computes the row again from global memory, and leaves
// out the hidden pairs. That is slow, but the main loops stay as they are.

#include "attention.cuh"

// A Term is a token and its weight in a row's sum. The token is null if it is hidden.
struct Term {
    const T* token = nullptr;
    Wide<T> weight = 0;
};

// A Redo computes up to 128 features of a row, with all the lanes of a warp. Tokens can be read CHUNK
// features at a time. Bias gives what the mask and the bias add to the score of a pair.
template <int CHUNK, class Bias> struct Redo {
    typedef Wide<T> Real;
    static constexpr int LANE_FEATURES = 4;

    const Problem& p;
    const T *q, *k, *v;
    Bias bias;
    Dropout dropout;
    Real scale;
    int batch, first_feature, end_feature;

    static INLINE int lane() { return threadIdx.x % 32; }

    static INLINE Real dot(const T* a, const T* b, int features) {
        Real sum = 0;
#pragma unroll 2
        for (int i = 0; i < features; i += CHUNK) {
            const Vec<T, CHUNK> left = load<CHUNK>(a + i), right = load<CHUNK>(b + i);
#pragma unroll
            for (int j = 0; j < CHUNK; j++) sum += widen(left[j]) * widen(right[j]);
        }
        return sum;
    }

    INLINE const T* query_at(int head, int query) const { return q + p.q.at(batch, head, query); }
    INLINE const T* key_at(int head, int key) const { return k + p.k.at(batch, head / p.group, key); }
    INLINE const T* value_at(int head, int key) const { return v + p.v.at(batch, head / p.group, key); }

    // score is -Inf for a hidden pair.
    INLINE Real score(int head, int query, int key) const {
        const Real added = key < p.keys_seen(query + 1) ? bias(batch, head, query, key) : -INFINITY;
        return added == -INFINITY ? added : dot(query_at(head, query), key_at(head, key), p.dim) * scale + added;
    }

    // mix writes a row as the sum of term(0) to term(count - 1). It stops early once all the sums are NaN.
    template <class TermAt> INLINE void mix(T* row, int features, int count, TermAt term_at) const {
        const int first = first_feature + lane(), end = min(end_feature, features);
        Real sums[LANE_FEATURES] = {};
#pragma unroll 1
        for (int start = 0; start < count; start += 32) {
            const Term own = start + lane() < count ? term_at(start + lane()) : Term{};
            if (!__any_sync(~0u, own.token != nullptr)) continue;
#pragma unroll 4
            for (int from = 0; from < 32; from++) {
                const T* token = reinterpret_cast<const T*>(__shfl_sync(~0u, reinterpret_cast<u64>(own.token), from));
                const Real weight = __shfl_sync(~0u, own.weight, from);
#pragma unroll
                for (int i = 0; i < LANE_FEATURES; i++) sums[i] += weight * widen(token && first + 32 * i < end ? token[first + 32 * i] : T{});
            }
            bool settled = true;
#pragma unroll
            for (int i = 0; i < LANE_FEATURES; i++) settled &= first + 32 * i >= end || sums[i] != sums[i];
            if (__all_sync(~0u, settled)) break;
        }
#pragma unroll
        for (int i = 0; i < LANE_FEATURES; i++) {
            if (first + 32 * i < end) row[first + 32 * i] = convert<T>(sums[i]);
        }
    }

    // result writes a query's output, and its totals.
    INLINE void result(T* out, Totals totals, int head, int query) const {
        const int keys = p.keys_seen(query + 1);
        Real largest = -INFINITY, total = 0;
#pragma unroll 1
        for (int start = 0; start < keys && total == total; start += 32) {
            const Real own = score(head, query, start + lane());
            Real most = fmax(own, largest);
#pragma unroll 1
            for (int step = 16; step > 0; step /= 2) most = fmax(most, __shfl_xor_sync(~0u, most, step));
            const Real shift = most == -INFINITY ? 0 : most;
            total = total * exp(largest - shift) + warp_sum(exp(own - shift));
            largest = most;
        }
        const i64 row = p.row(batch, head, query);
        if (lane() == 0) totals.write(row, largest, total);
        mix(out + p.out.at(batch, head, query), p.value_dim, keys, [&](int key) {
            const Real own = score(head, query, key);
            return own == -INFINITY ? Term{} : Term{value_at(head, key), exp(own - largest) / total * dropout.factor_of(p, row, key)};
        });
    }

    // clear_weights writes the output of a query whose weights the guard makes 0. That is NaN where a value is not finite.
    INLINE void clear_weights(T* out, int head, int query) const {
        mix(out + p.out.at(batch, head, query), p.value_dim, p.keys, [&](int key) { return Term{value_at(head, key), 0}; });
    }

    // watch reports an overflow if a key, or one of count queries, is not finite; see op.Attention.Watched.
    INLINE void watch(Fault* fault, int head, int first_query, int count) const {
        Real squares = 0;  // Those of float16 cannot overflow.
#pragma unroll 1
        for (int i = lane(); i < count + p.keys; i += 32) {
            const T* token = i < count ? query_at(head, first_query + i) : key_at(head, i - count);
            squares += dot(token, token, p.dim);
        }
        if (!(squares < INFINITY) && !*static_cast<volatile i64*>(&fault->report->non_finite_entered)) fault->raise(HALF_OVERFLOW, 0, 0);
    }

    // A Backward is what the gradients also read. Each head's deltas begin a stride after those of the one before.
    struct Backward {
        const T* dout;
        const Real *lse, *deltas;
        i64 delta_stride;
    };

    enum Gradient { OF_QUERY, OF_KEY, OF_VALUE };

    // gradient_term is what a pair adds to the gradient of its query, its key or its value.
    INLINE Term gradient_term(const Backward& b, Gradient gradient, int head, int query, int key) const {
        const i64 list = p.list(batch, head);
        const Real own = score(head, query, key), lse = b.lse[list * p.queries + query];
        if (own == -INFINITY || lse == -INFINITY) return {};
        const T* dout = b.dout + p.dout.at(batch, head, query);
        const Real probability = exp(own - lse), factor = dropout.factor_of(p, p.row(batch, head, query), key);
        if (gradient == OF_VALUE) return {dout, probability * factor};
        const Real ds = probability * (factor * dot(dout, value_at(head, key), p.value_dim) - b.deltas[list * b.delta_stride + query]);
        return {gradient == OF_QUERY ? key_at(head, key) : query_at(head, query), ds * scale};
    }

    INLINE void query_gradient(const Backward& b, T* dq, int head, int query) const {
        mix(dq + p.dq.at(batch, head, query), p.dim, p.keys_seen(query + 1), [&](int key) { return gradient_term(b, OF_QUERY, head, query, key); });
    }

    INLINE void key_gradients(const Backward& b, T* dk, T* dv, int kv_head, int key) const {
        const int first = min(p.first_reader(key), p.queries), readers = p.queries - first;
#pragma unroll 1
        for (int gradient = OF_KEY; gradient <= OF_VALUE; gradient++) {
            T* row = gradient == OF_KEY ? dk + p.dk.at(batch, kv_head, key) : dv + p.dv.at(batch, kv_head, key);
            mix(row, gradient == OF_KEY ? p.dim : p.value_dim, p.group * readers, [&](int i) {
                return gradient_term(b, Gradient(gradient), kv_head * p.group + i / readers, first + i % readers, key);
            });
        }
    }
};
