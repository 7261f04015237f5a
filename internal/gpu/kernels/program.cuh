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

// sigmoid_of_scaled takes its argument times SIGMOID_SCALE. With SIGMOID_FROM_TANH it needs one special-function
// instruction for two, but its error is absolute, not relative.
#if SIGMOID_FROM_TANH
constexpr float SIGMOID_SCALE = 0.5f;
INLINE float sigmoid_of_scaled(float x) { return quick_tanh(x) * 0.5f + 0.5f; }
#else
constexpr float SIGMOID_SCALE = -1.44269504f;
INLINE float sigmoid_of_scaled(float x) {
    float e, y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(e) : "f"(x));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(1.0f + e));
    return y;
}
#endif

INLINE float quick_sigmoid(float x) { return sigmoid_of_scaled(x * SIGMOID_SCALE); }

// quick_cubic_sigmoid is the sigmoid of cubic·x³ + linear·x. The scale goes into those constants, which saves a product.
INLINE float quick_cubic_sigmoid(float x, float cubic, float linear) {
    return sigmoid_of_scaled(x * (x * x * (cubic * SIGMOID_SCALE) + linear * SIGMOID_SCALE));
}

// quick_gelu is max(x, 0) - |x|·Φ(-|x|), with a fitted polynomial for log₂ Φ. From 14 on, that power is 0.
INLINE float quick_gelu(float x) {
    const float a = fmin(fabs(x), 14.0f);
    float tail = ((((-3.86485735e-4f * a + 6.45519488e-3f) * a - 5.03009042e-2f) * a - 0.461369988f) * a - 1.15048189f) * a - 1;
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(tail));
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
#else
    x = x < 0 ? 0 : x;
#endif
    return x - a * tail;
}

INLINE float quick_sqrt(float x) {
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
