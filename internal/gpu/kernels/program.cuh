// What the code of an expr.Program uses; see programCode.

typedef COMPUTE T;

INLINE T from_bits(u64 bits) {
    T value;
    memcpy(&value, &bits, sizeof(value));
    return value;
}

// The compiler never joins these with a sum into a multiply-add.
INLINE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
INLINE double rounded_product(double a, double b) { return __dmul_rn(a, b); }

INLINE float quick_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

// With SIGMOID_FROM_TANH it takes one special-function instruction for two, but its error is absolute, not relative.
INLINE float quick_sigmoid(float x) {
#if SIGMOID_FROM_TANH
    return quick_tanh(0.5f * x) * 0.5f + 0.5f;
#else
    float e, y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(e) : "f"(x * -1.44269504f));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(1.0f + e));
    return y;
#endif
}

INLINE float quick_sqrt(float x) {
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
