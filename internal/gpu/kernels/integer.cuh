// What the kernels of op.IntegerConv share: the geometry, and the epilogue.
//
// Codes enter the sums as unsigned bytes, so signed ones have their top bit flipped. Padding
// is read as the input's zero point, whose share is taken off at the end.
#include "program.cuh"
#include "quantized.cuh"

// divide_by_constant is a / b without branches, for a positive b of moderate size. The correction makes it round
// as division does (Markstein), unless the quotient is near the ends of float's range.
INLINE float divide_by_constant(float a, float b) {
    const float reciprocal = 1 / b, rough = __fmul_rn(a, reciprocal);
    const float corrected = fmaf(fmaf(-b, rough, a), reciprocal, rough);
    return fabsf(corrected) > 0 ? corrected : rough;  // Zeros keep their sign, and infinities do not become NaN.
}

INLINE void program(const T* in, const T* scalars, T* out) { PROGRAM }

enum Element { ABSENT, FLOATS, UNSIGNED_BYTES, SIGNED_BYTES, INTS };

struct Layer {
    InputAxis y, x;
    Divisor rows, columns, taps_across;  // the first two of the result
    u32 pixels, inputs, outputs;         // of the whole batch, and the channels
    u32 zero, flip;                      // as the input has it, in a byte; and for a word
    u32 scale_stride;
    int bias, other, result;             // Elements
};

// A Window is where the taps of one pixel of the result start.
struct Window {
    u32 top, left, origin;

    // Pixels past the end repeat the last one.
    INLINE void aim(const Layer& l, u32 pixel) {
        u32 image = min(pixel, l.pixels - 1);
        left = l.columns.split(image) * l.x.stride - l.x.pad;
        top = l.rows.split(image) * l.y.stride - l.y.pad;
        origin = (image * l.y.size + top) * l.x.size + left;
    }
};

// A Tap is one position in a window.
struct Tap {
    u32 down, across;

    INLINE Tap(const Layer& l, u32 index) {
        across = l.taps_across.split(index) * l.x.dilation;
        down = index * l.y.dilation;
    }

    INLINE bool is_inside(const Layer& l, const Window& w) const { return w.top + down < l.y.size && w.left + across < l.x.size; }

    INLINE u64 offset(const Layer& l, const Window& w) const { return u64(w.origin + down * l.x.size + across) * l.inputs; }
};

// padding_word returns the input's zero point in each byte, not yet flipped.
INLINE u32 padding_word(const Layer& l, const u8* zero) { return (zero ? *zero : l.zero) * 0x01010101u; }

#define SCALAR_PARAMETER(i) T scalar##i,
#define SCALAR(i) scalar##i,
#define EPILOGUE_PARAMETERS SCALARS(SCALAR_PARAMETER) void* y, const float* scale, const void* bias, const void* other

// An Epilogue finishes N adjacent channels, of which count exist.
template <int N> struct Epilogue {
    const Layer& l;
    u32 channel;
    int count;
    bool is_vector;
    float scales[N], before[N], after[N];

    INLINE Epilogue(const Layer& l, u32 channel, int count) : l(l), channel(channel), count(count), is_vector(count >= N && (channel | l.outputs) % N == 0) {}

    INLINE void read_factors(const float* scale, const void* bias) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            const u32 own = min(channel + i, l.outputs - 1);
            const int bits = l.bias == ABSENT ? 0 : static_cast<const int*>(bias)[own];
            scales[i] = scale[own * l.scale_stride];
            before[i] = l.bias == INTS ? float(bits) : 0;
            after[i] = l.bias == FLOATS ? __int_as_float(bits) : -0.0f;
        }
    }

    template <class E> INLINE Vec<float, N> read_as(const void* tensor, u64 at) const {
        const E* from = static_cast<const E*>(tensor) + at;
        if (is_vector) return convert_all<float>(load<N>(from));
        Vec<float, N> values;
#pragma unroll
        for (int i = 0; i < N; i++) values[i] = i < count ? from[i] : 0;
        return values;
    }

    template <class E> INLINE void write(void* tensor, u64 at, const Vec<E, N>& values) const {
        E* to = static_cast<E*>(tensor) + at;
        if (is_vector) return store(to, values);
#pragma unroll
        for (int i = 0; i < N; i++) {
            if (i < count) to[i] = values[i];
        }
    }

    // read_other returns a pixel of the expression's other operand, or zeros.
    INLINE Vec<float, N> read_other(const void* other, u32 pixel) const {
        const u64 at = u64(min(pixel, l.pixels - 1)) * l.outputs + channel;
        if (!READS_OTHER) return {};
        return l.other == FLOATS ? read_as<float>(other, at) : l.other == SIGNED_BYTES ? read_as<i8>(other, at) : read_as<u8>(other, at);
    }

    INLINE void finish(const int (&sums)[N], const Vec<float, N>& others, u32 pixel, const T* scalars, void* y) const {
        Vec<float, N> values;
#pragma unroll
        for (int i = 0; i < N; i++) {
            const T in[] = {__fadd_rn(__fmul_rn(float(sums[i]) + before[i], scales[i]), after[i]), others[i]};
            program(in, scalars, &values[i]);
        }
        const u64 at = u64(pixel) * l.outputs + channel;
        if (l.result == FLOATS) write(y, at, values);
        else write(y, at, convert_all<u8>(values));  // Both kinds of byte have the same bits.
    }
};
