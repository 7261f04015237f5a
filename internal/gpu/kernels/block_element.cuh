// Elements whose float type is chosen at run time, so that one kernel serves all three.

enum FloatType { FLOAT32, FLOAT16, BFLOAT16 };

// read_bits does not wait for memory, as from_element does.
INLINE u32 read_bits(const void* p, int type, i64 at) {
    return type == FLOAT32 ? static_cast<const u32*>(p)[at] : static_cast<const u16*>(p)[at];
}

INLINE float from_element(u32 bits, int type) {
    return type == FLOAT16 ? widen(f16{u16(bits)}) : __uint_as_float(type == FLOAT32 ? bits : bits << 16);
}

INLINE void write_element(void* p, int type, i64 at, float x) {
    if (type == FLOAT32) static_cast<float*>(p)[at] = x;
    else static_cast<u16*>(p)[at] = type == FLOAT16 ? convert<f16>(x).bits : convert<bf16>(x).bits;
}

// These two do the same for four aligned elements.
INLINE void read_four_bits(u32 (&bits)[4], const void* p, int type, i64 at) {
    asm volatile("{ .reg .pred wide; setp.eq.s32 wide, %5, 0; @wide ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; @!wide ld.global.v2.b32 {%0, %1}, [%4]; }"
                 : "=r"(bits[0]), "=r"(bits[1]), "=r"(bits[2]), "=r"(bits[3])
                 : "l"(static_cast<const u16*>(p) + (type == FLOAT32 ? 2 * at : at)), "r"(type) : "memory");
}

INLINE Vec<float, 4> from_four_elements(const u32 (&bits)[4], int type) {
    Vec<float, 4> x;
#pragma unroll
    for (int i = 0; i < 4; i++) x[i] = from_element(type == FLOAT32 ? bits[i] : bits[i / 2] >> i % 2 * 16, type);
    return x;
}

// read_vector and write_vector move N elements that are aligned as their Vec is.
template <int N> INLINE Vec<float, N> read_vector(const void* p, int type, i64 at) {
    if (type == FLOAT32) return load<N>(static_cast<const float*>(p) + at);
    if (type == FLOAT16) return convert_all<float>(load<N>(static_cast<const f16*>(p) + at));
    return convert_all<float>(load<N>(static_cast<const bf16*>(p) + at));
}

template <int N> INLINE void write_vector(void* p, int type, i64 at, const Vec<float, N>& x) {
    if (type == FLOAT32) store(static_cast<float*>(p) + at, x);
    else if (type == FLOAT16) store(static_cast<f16*>(p) + at, convert_all<f16>(x));
    else store(static_cast<bf16*>(p) + at, convert_all<bf16>(x));
}
