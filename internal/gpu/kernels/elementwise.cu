// Runs a program over operands of one shape. Elements are numbered in row-major
// order, and a thread takes VEC neighbours at a time.
//
// INPUTS(X) and OUTPUTS(X) expand to X(slot, type, access) for each operand;
// outputs take the slots from FIRST_OUTPUT to SLOTS. SCALARS(X) expands to X(i).
// If the program is WATCHED, ALARM is the code of op.Map.Alarm.
#include "overlap.cuh"
#include "program.cuh"

INLINE void program(const T* in, const T* scalars, T* out) { PROGRAM }

// These mirror op.Alarm.
enum Alarm { ALARM_ENTERED = 1, ALARM_MET, ALARM_OVERFLOW };

// watch acts on the alarm of one element. There seldom is one, so it may read the host's memory.
INLINE void watch(const T* in, const T* scalars, Fault* fault) {
#if WATCHED
    T out[1];
    ALARM
    if (out[0] == T(0)) return;
    volatile i64* entered = &fault->report->non_finite_entered;
    if (out[0] == T(ALARM_ENTERED)) *entered = 1;
    else if (out[0] == T(ALARM_OVERFLOW) || !*entered) fault->raise(HALF_OVERFLOW, 0, 0);
#endif
}

// How a thread reaches its VEC elements of an operand.
enum Access {
    FLAT,     // one vector, at the elements' own number
    UNIFORM,  // one element stands for the whole operand
    ROW,      // one vector, found by strides
    SPLAT,    // one element, found by strides, stands for all VEC
    EACH,     // each element is found by strides
    STAGED,   // through shared memory, because the last axis but one is the adjacent one
};

// Bit marks a mask, whose offsets count bits.
struct Bit { u8 byte; };

#if WIDE_INDEX
typedef u64 Index;
struct Size {
    u64 value;
    INLINE u64 split(u64& n) const {
        u64 whole = n;
        n /= value;
        return whole - n * value;
    }
};
#else
typedef u32 Index;
typedef Divisor Size;
#endif

struct Shape { Size at[RANK]; };
struct Strides { i64 at[SLOTS][RANK]; };

struct Space {
    const Shape& shape;
    const Strides& strides;
    void* const* data;
    const T* scalars;
    Fault* fault;

    INLINE Index offset(int slot, Index i) const {
        Index sum = 0;
#pragma unroll
        for (int axis = RANK - 1; axis > 0; axis--) sum += shape.at[axis].split(i) * Index(strides.at[slot][axis]);
        return sum + i * Index(strides.at[slot][0]);
    }

    template <Access ACCESS> INLINE Index place(int slot, Index i) const {
        if constexpr (ACCESS == FLAT) return i;
        else if constexpr (ACCESS == UNIFORM) return 0;
        else return offset(slot, i);
    }

    template <class S, Access ACCESS> INLINE T read_one(int slot, Index i) const {
        const S* p = static_cast<const S*>(data[slot]);
        Index at = place<ACCESS>(slot, i);
        if constexpr (same_type<S, Bit>) return p[at / 8].byte >> at % 8 & 1;
        else return convert<T>(p[at]);
    }

    template <class S, Access ACCESS> INLINE void write_one(int slot, Index i, T value) const {
        Index at = place<ACCESS>(slot, i);
        if constexpr (!same_type<S, Bit>) static_cast<S*>(data[slot])[at] = convert<S>(value);
        else if (value != T(0)) atomicOr(static_cast<u32*>(data[slot]) + at / 32, 1u << at % 32);  // The plan has cleared the mask.
    }

    template <class S, Access ACCESS> INLINE Vec<T, VEC> read(int slot, Index i) const {
        const S* p = static_cast<const S*>(data[slot]);
        Vec<T, VEC> v;
        if constexpr (!same_type<S, Bit> && (ACCESS == FLAT || ACCESS == ROW)) {
            v = convert_all<T>(load<VEC>(p + place<ACCESS>(slot, i)));
        } else {
#pragma unroll
            for (int j = 0; j < VEC; j++) {
                if constexpr (ACCESS == ROW) v[j] = p[offset(slot, i) / 8].byte >> j & 1;
                else v[j] = read_one<S, ACCESS>(slot, ACCESS == EACH ? i + j : i);
            }
        }
        return v;
    }

    template <class S, Access ACCESS> INLINE void write(int slot, Index i, const Vec<T, VEC>& v) const {
        S* p = static_cast<S*>(data[slot]);
        if constexpr (same_type<S, Bit> && ACCESS == EACH) {
#pragma unroll
            for (int j = 0; j < VEC; j++) write_one<S, ACCESS>(slot, i + j, v[j]);
        } else if constexpr (same_type<S, Bit>) {
            u32 byte = 0;
#pragma unroll
            for (int j = 0; j < VEC; j++) byte |= u32(v[j] != T(0)) << j;
            p[offset(slot, i) / 8].byte = byte;
        } else {
            static_assert(ACCESS != EACH || VEC == 1, "scattered stores waste the bus unless neighbouring lanes make them");
            store(p + place<ACCESS>(slot, i), convert_all<S>(v));
        }
    }

    // finish computes the outputs from the inputs in values, and writes them.
    INLINE void finish(Index i, Vec<T, VEC> (&values)[SLOTS]) const {
#pragma unroll
        for (int j = 0; j < VEC; j++) {
            T element[SLOTS];
#define TAKE(slot, S, ACCESS) element[slot] = values[slot][j];
            INPUTS(TAKE)
            watch(element, scalars, fault);
            program(element, scalars, element + FIRST_OUTPUT);
#define GIVE(slot, S, ACCESS) values[slot][j] = element[slot];
            OUTPUTS(GIVE)
        }
#define WRITE(slot, S, ACCESS) write<S, ACCESS>(slot, i, values[slot]);
        OUTPUTS(WRITE)
    }
};

#define POINTER_PARAMETER(slot, S, ACCESS) void* data##slot,
#define SCALAR_PARAMETER(i) T scalar##i,
#define PARAMETERS                                                                \
    INPUTS(POINTER_PARAMETER) OUTPUTS(POINTER_PARAMETER) SCALARS(SCALAR_PARAMETER) \
    Fault* fault, const Shape shape, const Strides strides

#define POINTER(slot, S, ACCESS) data[slot] = data##slot;
#define SCALAR(i) scalar##i,
#define OPEN_SPACE                           \
    void* data[SLOTS];                       \
    INPUTS(POINTER) OUTPUTS(POINTER)         \
    const T scalars[] = {SCALARS(SCALAR) 0}; \
    const Space space{shape, strides, data, scalars, fault};

// A kernel that is not watched gets the fault only if it is guarded.
INLINE bool is_stopped(const Fault* fault) { return !WATCHED && fault && fault->raised; }

#if TILE == 0

// run takes up to UNROLL groups of VEC elements, with all their loads in flight together.
INLINE void run(const Space& space, Index first, Index end) {
    if (first >= end) return;
    Vec<T, VEC> values[UNROLL][SLOTS];
#pragma unroll
    for (int t = 0; t < UNROLL; t++) {
        Index i = first + t * THREADS * VEC;
        i = i < end ? i : first;
#define READ(slot, S, ACCESS) values[t][slot] = space.read<S, ACCESS>(slot, i);
        INPUTS(READ)
    }
#pragma unroll
    for (int t = 0; t < UNROLL; t++) {
        Index i = first + t * THREADS * VEC;
        if (i < end) space.finish(i, values[t]);
    }
}

// ROW and SPLAT need rows of whole vectors, which leave no tail.
#define ALLOWS_TAIL(slot, S, ACCESS) && ACCESS != ROW && ACCESS != SPLAT
constexpr bool MAY_HAVE_TAIL = VEC > 1 INPUTS(ALLOWS_TAIL) OUTPUTS(ALLOWS_TAIL);

KERNEL(THREADS) elementwise(PARAMETERS, Index length) {
    OPEN_SPACE
    const Index whole = length / VEC * VEC, first = (Index(blockIdx.x) * THREADS * UNROLL + threadIdx.x) * VEC;
#define ADDRESS(slot, S, ACCESS) , static_cast<const S*>(data[slot]) + space.place<ACCESS>(slot, first)
    settle(fault INPUTS(ADDRESS) OUTPUTS(ADDRESS));
    await_earlier_kernels();
    if (is_stopped(fault)) return;
    run(space, first, whole);
    // The tail has plain code, which compiles sooner than vectors of one element.
    if constexpr (MAY_HAVE_TAIL) {
        Index i = whole + threadIdx.x;
        if (blockIdx.x > 0 || i >= length) return;
        T element[SLOTS];
#define READ_ONE(slot, S, ACCESS) element[slot] = space.read_one<S, ACCESS>(slot, i);
        INPUTS(READ_ONE)
        watch(element, scalars, fault);
        program(element, scalars, element + FIRST_OUTPUT);
#define WRITE_ONE(slot, S, ACCESS) space.write_one<S, ACCESS>(slot, i, element[slot]);
        OUTPUTS(WRITE_ONE)
    }
}

#else

template <class S, Access ACCESS> INLINE Vec<T, VEC> fetch(const Space& space, int slot, Index i, const S* staged) {
    if constexpr (ACCESS == STAGED) {
        Vec<T, VEC> v;
#pragma unroll
        for (int j = 0; j < VEC; j++) v[j] = convert<T>(staged[j]);
        return v;
    } else {
        return space.read<S, ACCESS>(slot, i);
    }
}

// A block takes one tile of the last two axes. It reads the STAGED inputs down
// its columns, and everything else along its rows. VEC divides both axes.
KERNEL(THREADS) elementwise(PARAMETERS, Divisor tiles_across, Divisor tiles_down) {
    await_earlier_kernels();
    if (is_stopped(fault)) return;
    OPEN_SPACE
    constexpr int LANES = TILE / VEC, LINES = THREADS / LANES, STEPS = TILE / LINES;
    const Index rows = shape.at[RANK - 2].value, cols = shape.at[RANK - 1].value;
    u32 outer = blockIdx.x;
    const Index left = Index(tiles_across.split(outer)) * TILE, top = Index(tiles_down.split(outer)) * TILE;
    const Index corner = (outer * rows + top) * cols + left;
    const int lane = threadIdx.x % LANES * VEC, line = threadIdx.x / LANES;

    // The padding spreads a column over the banks.
#define STAGE(slot, S, ACCESS)                                                                         \
    __shared__ S tile##slot[ACCESS == STAGED ? TILE : 1][TILE + (sizeof(S) < 4 ? 4 / sizeof(S) : 1)];  \
    if constexpr (ACCESS == STAGED) {                                                                  \
        const S* p = static_cast<const S*>(data[slot]) + space.offset(slot, corner);                   \
        const Index step = strides.at[slot][RANK - 1];                                                 \
        Vec<S, VEC> v[STEPS];                                                                          \
        _Pragma("unroll") for (int s = 0; s < STEPS; s++) {                                            \
            int x = line + s * LINES;                                                                  \
            v[s] = load<VEC>(top + lane < rows && left + x < cols ? p + (x * step + lane) : p);        \
        }                                                                                              \
        _Pragma("unroll") for (int s = 0; s < STEPS; s++) {                                            \
            _Pragma("unroll") for (int j = 0; j < VEC; j++) tile##slot[lane + j][line + s * LINES] = v[s][j]; \
        }                                                                                              \
    }
    INPUTS(STAGE)
    __syncthreads();

    if (left + lane >= cols) return;
#pragma unroll 4
    for (int y = line; y < TILE; y += LINES) {
        if (top + y >= rows) return;
        const Index i = corner + y * cols + lane;
        Vec<T, VEC> values[SLOTS];
#define FETCH(slot, S, ACCESS) values[slot] = fetch<S, ACCESS>(space, slot, i, &tile##slot[ACCESS == STAGED ? y : 0][lane]);
        INPUTS(FETCH)
        space.finish(i, values);
    }
}

#endif
