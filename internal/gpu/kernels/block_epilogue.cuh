// The epilogue of a block product. It is chosen at run time, so that a model's products share their kernels.
//
// ACTIVATIONS calls ACTIVATION with the number and the code of each activation. CUSTOM, if
// it is defined, is the code of a whole epilogue that has a user's expression.
#include "block_element.cuh"
#include "program.cuh"

// Output mirrors blockOutput.
struct Output { int m, n, type, gated, activation, accumulates; };

// Sides holds the bits that an epilogue reads for one element.
struct Sides { u32 bias, residual, old; };

// A kernel's parameters end with EPILOGUE_PARAMETERS, and EPILOGUE gathers them.
#define EPILOGUE_PARAMETERS void* c, const float* bias, const void* residual, T alpha, T scalar1, T scalar2, T scalar3, const Output output
#define EPILOGUE Epilogue{output, c, bias, residual, {alpha, scalar1, scalar2, scalar3}}

struct Epilogue : Output {
    void* c;
    const float* bias;
    const void* residual;
    T scalars[4];

    INLINE Sides fetch(int row, int column) const {
        const i64 at = i64(row) * n + column;
        Sides s = {};
        if (bias) s.bias = __float_as_uint(bias[column]);
        if (residual) s.residual = read_bits(residual, type, at);
        if (accumulates) s.old = read_bits(c, type, at);
        return s;
    }

    template <int N> INLINE void activate(Vec<T, N>& values) const {
#define ACTIVATION(number, ...) \
    if (activation == number) _Pragma("unroll") for (int i = 0; i < N; i++) { const T in[] = {values[i]}; T* out = &values[i]; __VA_ARGS__ }
        if (activation != 0) { ACTIVATIONS }
    }

    // apply returns an element. Only a gated product has a second sum.
    INLINE T apply(T sum, T second, const Sides& s) const {
        T in[] = {sum, __uint_as_float(s.bias), from_element(s.residual, type), 0, from_element(s.old, type)}, out[1];
#ifdef CUSTOM
        CUSTOM
#else
        Vec<T, 1> value = {sum * scalars[0] + in[1] + in[2]};
        activate(value);
        out[0] = gated ? value[0] * second : value[0] + in[4];
#endif
        return out[0];
    }

    INLINE void write(int row, int column, T value) const { write_element(c, type, i64(row) * n + column, value); }
};
