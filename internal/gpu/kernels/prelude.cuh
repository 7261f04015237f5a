// What every kernel can use. It stands in for the toolkit's headers, which a
// user need not have. Functions are device functions unless marked otherwise.

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;

// The half types only store. Compute in float, through convert.
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define INLINE __device__ __forceinline__
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)

template <class A, class B> constexpr bool same_type = false;
template <class A> constexpr bool same_type<A, A> = true;
template <class T> constexpr bool is_half = same_type<T, f16> || same_type<T, bf16>;
template <class T> constexpr bool is_float = is_half<T> || same_type<T, float> || same_type<T, double>;

// Wide<T> is the type in which sums of a float type are kept.
template <class T> struct WideOf { typedef float type; };
template <> struct WideOf<double> { typedef double type; };
template <class T> using Wide = typename WideOf<T>::type;

INLINE float half_to_float(f16 x) {
    float y;
    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
    return y;
}

INLINE float half_to_float(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }

template <class H> INLINE H float_to_half(float x) {
    H y;
    if constexpr (same_type<H, f16>) {
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
    } else {
#if __CUDA_ARCH__ >= 800
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
#else
        u32 bits = __float_as_uint(x);
        y.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    }
    return y;
}

// pack_halves rounds two floats into one word, the first in the low half.
template <class H> INLINE u32 pack_halves(float low, float high) {
#if __CUDA_ARCH__ >= 800
    u32 pair;
    if constexpr (same_type<H, f16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return float_to_half<H>(low).bits | u32(float_to_half<H>(high).bits) << 16;
#endif
}

// convert changes an element's type as op.DType.Store does.
template <class To, class From> INLINE To convert(From x) {
    if constexpr (same_type<To, From>) return x;
    else if constexpr (is_half<From>) return convert<To>(half_to_float(x));
    else if constexpr (is_half<To>) return float_to_half<To>(float(x));
    else if constexpr (same_type<To, bool>) return x != From(0);
    else if constexpr (is_float<To> || !is_float<From>) return To(x);
    // The hardware saturates, but makes NaN the most negative number.
    else if constexpr (same_type<To, u64>) return x != x ? 0 : x > From(0) ? u64(x) : u64(i64(x));
    else return To(x != x ? 0 : i64(x));
}

// widen converts an element of a float type for arithmetic.
template <class T> INLINE Wide<T> widen(T x) { return convert<Wide<T>>(x); }

// A Vec is N adjacent elements that move in accesses of up to 16 bytes. N is a power of two.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vec {
    T at[N];
    INLINE T& operator[](int i) { return at[i]; }
    INLINE const T& operator[](int i) const { return at[i]; }
};

// Word<BYTES> is a built-in type of that size. The compiler never splits an access to one.
template <int BYTES> struct WordOf { typedef uint4 type; };
template <> struct WordOf<8> { typedef uint2 type; };
template <> struct WordOf<4> { typedef u32 type; };
template <> struct WordOf<2> { typedef u16 type; };
template <> struct WordOf<1> { typedef u8 type; };
template <int BYTES> using Word = typename WordOf<BYTES>::type;

// load reads N elements from an address that is aligned as their Vec is.
template <int N, class T> INLINE Vec<T, N> load(const T* p) {
    typedef Word<alignof(Vec<T, N>)> W;
    W words[sizeof(Vec<T, N>) / sizeof(W)];
#pragma unroll
    for (int i = 0; i < sizeof(words) / sizeof(W); i++) words[i] = reinterpret_cast<const W*>(p)[i];
    Vec<T, N> v;
    memcpy(&v, words, sizeof(v));
    return v;
}

// load_if reads global memory, or gives zeros. Given a plain condition, the compiler
// picks each word of halves apart, and waits for every load in turn.
template <int N, class T> INLINE Vec<T, N> load_if(bool wanted, const T* p) {
    constexpr int BYTES = sizeof(Vec<T, N>);
    if constexpr (!is_half<T> || N == 1 || BYTES > 16) return wanted ? load<N>(p) : Vec<T, N>{};
    else {
        u32 w[4] = {};
        if constexpr (BYTES == 4) {
            asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.b32 %0, [%1]; }" : "+r"(w[0]) : "l"(p), "r"(int(wanted)));
        } else if constexpr (BYTES == 8) {
            asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.v2.b32 {%0, %1}, [%2]; }"
                         : "+r"(w[0]), "+r"(w[1]) : "l"(p), "r"(int(wanted)));
        } else {
            asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; }"
                         : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3]) : "l"(p), "r"(int(wanted)));
        }
        Vec<T, N> v;
        memcpy(&v, w, BYTES);
        return v;
    }
}

// store is the reverse of load.
template <int N, class T> INLINE void store(T* p, const Vec<T, N>& v) {
    typedef Word<alignof(Vec<T, N>)> W;
    W words[sizeof(v) / sizeof(W)];
    memcpy(words, &v, sizeof(v));
#pragma unroll
    for (int i = 0; i < sizeof(words) / sizeof(W); i++) reinterpret_cast<W*>(p)[i] = words[i];
}

// convert_all converts each element of a Vec.
template <class To, class From, int N> INLINE Vec<To, N> convert_all(const Vec<From, N>& x) {
    Vec<To, N> y;
    if constexpr (is_half<To> && same_type<From, float> && N % 2 == 0) {
        u32 pairs[N / 2];
#pragma unroll
        for (int i = 0; i < N / 2; i++) pairs[i] = pack_halves<To>(x[2 * i], x[2 * i + 1]);
        memcpy(&y, pairs, sizeof(y));
    } else {
#pragma unroll
        for (int i = 0; i < N; i++) y[i] = convert<To>(x[i]);
    }
    return y;
}

// A Divisor divides numbers below 2^31 by one that is fixed in a plan; see newDivisor.
struct Divisor {
    u32 value, multiplier, shift;
    INLINE u32 divide(u32 n) const { return (__umulhi(n, multiplier) + n) >> shift; }
    // split leaves the quotient in n and returns the remainder.
    INLINE u32 split(u32& n) const {
        u32 whole = n;
        n = divide(n);
        return whole - n * value;
    }
};

// A kernel that calls this may be started while the one before it in a graph still runs, so no access
// to global memory may come first. It must not use __restrict__, which lets the compiler move loads up.
INLINE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// thread_index numbers the threads of a line of blocks.
INLINE i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// warp_sum gives every lane of a full warp the same sum.
template <class T> INLINE T warp_sum(T x) {
#pragma unroll
    for (int step = 16; step > 0; step /= 2) x += __shfl_xor_sync(~0u, x, step);
    return x;
}

enum FaultKind { BAD_GATHER_INDEX = 1, BAD_LABEL = 2, HALF_OVERFLOW = 3, BAD_PROBABILITIES = 7, SUM_OVERFLOW = 8 };

// A FaultReport is in the host's memory, so that Sync reads it without a copy.
struct FaultReport {
    i64 kind, index, length;
    i64 non_finite_entered;  // see op.AlarmEntered
};

// A Fault belongs to a stream; pass faultFlag for a Fault*. Once it is raised,
// guarded kernels do nothing, until Sync has returned its error.
struct Fault {
    u64 raised;
    FaultReport* report;

    INLINE void raise(FaultKind kind, i64 index, i64 length) {
        if (atomicExch(&raised, 1ull) == 0) report->kind = kind, report->index = index, report->length = length;
    }
};
