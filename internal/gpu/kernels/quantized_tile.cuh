// What the quantised convolution's tensor-core kernels share: reading the input, and the epilogue.
//
// The filter is the left operand, and the pixels are the columns, in runs of 8.
// Codes enter the product as they are, with padding as the zero point; the
// zero point's share is taken off afterwards. Signed bytes have their top bit
// flipped on the way in and out, so all codes here are unsigned.
// X_BITS, Y_BITS and RESIDUAL_BITS are the widths of the codes, and RUNS the number of runs that a warp has.
// They are constants because an epilogue that branches on them runs out of registers.
#include "quantized.cuh"

// A Block is the 8 channels of an input pixel.
typedef Vec<u32, X_BITS / 4> Block;

struct Input {
    InputAxis y, x;
    u32 blocks, pixels;
    u32 padding, flip;  // for each word

    INLINE Block read(const Block* from, u32 at, bool inside) const {
        Block block;
#pragma unroll
        for (int i = 0; i < X_BITS / 4; i++) block[i] = padding;
        if (inside) block = load<X_BITS / 4>(from[at].at);
        return block;
    }

    // widen gives a byte for each channel. From 4 bits, the even channels come first.
    INLINE uint2 widen(const Block& block) const {
        if constexpr (X_BITS == 4) return {block[0] & 0x0f0f0f0f, block[0] >> 4 & 0x0f0f0f0f};
        else return {block[0] ^ flip, block[1] ^ flip};
    }
};

struct Output {
    i64 bias_stride;  // between channels
    u32 channels, blocks, pixels;
    int x_zero;
    u32 zero, flip, residual_zero, residual_flip;
    int low, high;  // less the zero point
    int safe_bias;  // no sum overflows with a bias of this size or less
};

#define OUTPUT_PARAMETERS void* y, const int* bias, const void* residual, const float* multipliers, float residual_scale, Fault* fault

// A Run is up to 8 adjacent pixels of the output, by their place in the first block of channels.
struct Run { u32 at, length; };

// A Slice finishes a warp's sums for 16 channels. Lane j holds run j. A thread's
// sum 4j + 2c + p is for its channel c, and its pixel p of run j.
struct Slice {
    typedef int Sums[4 * RUNS];
    const Output& out;
    u32 channel;
    u32 offsets[2];
    int remainders[2];
    float scales[2];
    bool large_bias = false;

    INLINE Slice(const Output& out, u32 first, const Terms* terms, const int* bias, const float* multipliers)
        : out(out), channel(first + threadIdx.x % 32 / 4 * 2) {
#pragma unroll
        for (int c = 0; c < 2; c++) {
            const Terms t = terms[channel + c];
            const int own = bias_of(bias, c);
            offsets[c] = own - u32(out.x_zero) * t.sum;
            large_bias |= own > out.safe_bias || own < -out.safe_bias;
            remainders[c] = t.remainder;
            scales[c] = multipliers && exists(c) ? multipliers[channel + c] : 0;
        }
    }

    INLINE bool exists(int c) const { return channel + c < out.channels; }

    INLINE int bias_of(const int* bias, int c) const { return bias && exists(c) ? bias[(channel + c) * out.bias_stride] : 0; }

    // find gives the place of a thread's pixel p in a run, and whether there is one.
    INLINE bool find(const Run& runs, int run, int p, u32& at) const {
        const u32 block = channel / LANES, column = threadIdx.x % 4 * 2 + p;
        at = __shfl_sync(~0u, runs.at, run) + (block * out.pixels + column);
        return __shfl_sync(~0u, runs.length, run) > (block < out.blocks ? column : 8);
    }

    // find_word does so for the i-th word that a thread has after transposing.
    template <int BITS> INLINE bool find_word(const Run& runs, int i, u32& at) const {
        const u32 p = threadIdx.x / 4 % 2, half = threadIdx.x / 8 % 2;
        const bool found = find(runs, BITS == 4 ? 2 * i + half : i, p, at);
        if (BITS == 8) at = 2 * at + half;
        return found;
    }

    static INLINE u32 exchange(u32 word, int distance, u32 lower, u32 upper) {
        return __byte_perm(word, __shfl_xor_sync(~0u, word, distance), threadIdx.x & distance ? upper : lower);
    }

    // transpose turns a word of two channels of several pixels into one of a single pixel, and back.
    template <int BITS> static INLINE u32 transpose(u32 word) {
        if (BITS == 4) word = exchange(word, 4, 0x6240, 0x3715);
        return exchange(word, BITS == 4 ? 8 : 4, 0x5410, 0x3276);
    }

    // shift is where the i-th of a word's sums lies before transposing.
    template <int BITS> static constexpr int shift(int i) { return (i / 4 * 4 + i % 2 * 2 + i / 2 % 2) * BITS; }

    template <int BITS> INLINE void add_residual(float (&values)[4 * RUNS], const Run& runs, const u32* residual, float scale) const {
        constexpr int EACH = 32 / BITS, WORDS = 4 * RUNS / EACH, BATCH = WORDS < 8 ? WORDS : 8;
        const float factors[] = {exists(0) ? scale : 0, exists(1) ? scale : 0};
#pragma unroll
        for (int first = 0; first < WORDS; first += BATCH) {
            u32 words[BATCH], at;
#pragma unroll
            for (int i = 0; i < BATCH; i++) words[i] = find_word<BITS>(runs, first + i, at) ? residual[at] : 0;
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                const u32 word = transpose<BITS>(words[i]) ^ out.residual_flip;
#pragma unroll
                for (int k = 0; k < EACH; k++) {
                    float& value = values[(first + i) * EACH + k];
                    const int code = (word >> shift<BITS>(k) & (1 << BITS) - 1) - out.residual_zero;
                    value = __fadd_rn(value, __fmul_rn(code, factors[k / 2 % 2]));
                }
            }
        }
    }

    template <int BITS> INLINE void store_codes(const float (&values)[4 * RUNS], const Run& runs, u32* y) const {
        // Adding ROUNDER rounds half to even, and leaves the integer added to ROUNDER's own bits.
        constexpr u32 ROUNDER = 0x4b400000, EACH = 32 / BITS, ONES = BITS == 4 ? 0x11111111 : 0x01010101;
        const float low = out.low, high = out.high;
#pragma unroll
        for (int i = 0; i < 4 * RUNS / EACH; i++) {
            u32 word = (out.zero - ROUNDER) * ONES, at;
#pragma unroll
            for (int k = 0; k < EACH; k++) {
                word += __float_as_uint(__fadd_rn(fminf(fmaxf(values[i * EACH + k], low), high), __uint_as_float(ROUNDER))) << shift<BITS>(k);
            }
            word = transpose<BITS>(BITS == 8 ? word ^ out.flip : word);
            if (find_word<BITS>(runs, i, at)) y[at] = word;
        }
    }

    // check_bias raises the fault if the bias has made any of the totals wrap.
    INLINE void check_bias(const Sums& totals, const Run& runs, const int* bias, Fault* fault) const {
        const int own[] = {bias_of(bias, 0), bias_of(bias, 1)};
        bool wrapped = false;
#pragma unroll
        for (int i = 0; i < 2 * RUNS; i++) {
            u32 at;
            const bool found = find(runs, i / 2, i % 2, at);
#pragma unroll
            for (int c = 0; c < 2; c++) {
                int sum = u32(totals[i / 2 * 4 + 2 * c + i % 2]) - own[c];
                wrapped |= add_wraps(sum, own[c]) & found;
            }
        }
        if (wrapped) fault->raise(SUM_OVERFLOW, 0, 0);
    }

    INLINE void store_sums(Sums& sums, const Run& runs, int2* y, const int2* residual, Fault* fault) const {
        const u32 pair = channel % LANES / 2;
        u32 at;
        if (RESIDUAL_BITS != 0) {
            bool wrapped = false;
#pragma unroll
            for (int i = 0; i < 2 * RUNS; i++) {
                const int2 extra = find(runs, i / 2, i % 2, at) ? (residual + pair)[u64(at) * 4] : int2{};
                wrapped |= add_wraps(sums[i / 2 * 4 + i % 2], extra.x * exists(0));
                wrapped |= add_wraps(sums[i / 2 * 4 + i % 2 + 2], extra.y * exists(1));
            }
            if (wrapped) fault->raise(SUM_OVERFLOW, 0, 0);
        }
#pragma unroll
        for (int i = 0; i < 2 * RUNS; i++) {
            const int2 both = {max(sums[i / 2 * 4 + i % 2], out.low), max(sums[i / 2 * 4 + i % 2 + 2], out.low)};
            if (find(runs, i / 2, i % 2, at)) (y + pair)[u64(at) * 4] = both;
        }
    }

    INLINE void finish(Sums& sums, const Run& runs, void* y, const int* bias, const void* residual, float residual_scale, Fault* fault) const {
#pragma unroll
        for (int i = 0; i < 4 * RUNS; i++) sums[i] += offsets[i / 2 % 2];
        if (__builtin_expect(__any_sync(~0u, large_bias), 0)) check_bias(sums, runs, bias, fault);
        if constexpr (Y_BITS == 32) {
            store_sums(sums, runs, static_cast<int2*>(y), static_cast<const int2*>(residual), fault);
        } else {
            float values[4 * RUNS];
#pragma unroll
            for (int i = 0; i < 4 * RUNS; i++) values[i] = __fmul_rn(sums[i], scales[i / 2 % 2]);
            if constexpr (RESIDUAL_BITS != 0) add_residual<RESIDUAL_BITS>(values, runs, static_cast<const u32*>(residual), residual_scale);
            store_codes<Y_BITS>(values, runs, static_cast<u32*>(y));
        }
    }
};
