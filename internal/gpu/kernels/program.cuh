// One element of an expr.Program; see programDefines.

typedef COMPUTE T;

INLINE T from_bits(u64 bits) {
    T value;
    memcpy(&value, &bits, sizeof(value));
    return value;
}

INLINE float quick_sigmoid(float x) {
    float e, y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(e) : "f"(x * -1.44269504f));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(1.0f + e));
    return y;
}

INLINE void program(const T* in, const T* scalars, T* out) { PROGRAM }
