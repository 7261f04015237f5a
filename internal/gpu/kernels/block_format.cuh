// How the GPU holds block-quantised weights, and how a warp widens them. block_layout.go packs them.
//
// A part of a matrix is cut into tiles of 16 rows, and a tile into steps of 128 columns, both padded with zeros.
// In a step, lane 4g + t holds rows g and g + 8, and of each the 32 columns from 32t. So a lane meets few scales,
// and its values are an operand of the tensor cores, given that the other operand's columns are in the same order.
// In this file r is 0 for row g and 1 for row g + 8, and q counts the lane's 8 quads of 4 columns.
//
// FORMATS lists the types below that the matrix uses.

constexpr int TILE_ROWS = 16, STEP_COLUMNS = 128;

// Part and Weights mirror blockPart and blockWeights.
struct Part {
    i64 offset, tile_bytes;
    int first_tile, first_row, rows, format;
};

struct Weights {
    Part parts[3];
    int columns, steps;

    INLINE const Part& part_of_tile(int tile) const { return parts[(tile >= parts[1].first_tile) + (tile >= parts[2].first_tile)]; }
    INLINE const Part& part_of_row(int row) const { return parts[(row >= parts[1].first_row) + (row >= parts[2].first_row)]; }
};

// computed_once keeps a value in a register. The compiler would otherwise read it from a slow special register in each turn of a loop.
INLINE u32 computed_once(u32 x) { return __shfl_sync(~0u, x, 0); }

INLINE u32 lane_index() {
    u32 lane;
    asm volatile("mov.u32 %0, %laneid;" : "=r"(lane));
    __builtin_assume(lane < 32);
    return lane;
}

// Words holds bytes in registers, as they were loaded.
template <int BYTES> struct Words {
    u32 at[BYTES < 4 ? 1 : BYTES / 4];

    // read takes vectors of 16 bytes that lie a stride apart.
    INLINE void read(const u8* p, int stride = 16) {
        if constexpr (BYTES == 2) at[0] = *reinterpret_cast<const u16*>(p);
        else if constexpr (BYTES > 0) {
            constexpr int COUNT = BYTES < 16 ? BYTES / 4 : 4;
#pragma unroll
            for (int i = 0; i < BYTES / 4; i += COUNT) {
                const Vec<u32, COUNT> v = load<COUNT>(reinterpret_cast<const u32*>(p + i / 4 * stride));
#pragma unroll
                for (int j = 0; j < COUNT; j++) at[i + j] = v[j];
            }
        }
    }

    // number returns the i-th element of type S as a float.
    template <class S> INLINE float number(int i) const {
        const u32 word = at[i * sizeof(S) / 4], bits = word >> i * sizeof(S) % 4 * 8;
        if constexpr (same_type<S, float>) return __uint_as_float(word);
        else if constexpr (is_half<S>) return widen(S{u16(bits)});
        else return S(bits);
    }
};

// Coded is a lane's share of a step in a format with codes. Its parameters are those of blockformat.Spec, and UNIT is the type of the units.
//
// A step has a plane with the low 2, 4 or 8 bits of each field, a plane with any bits above those, and a record for
// each group. In a plane, the lanes' vectors of 16 bytes lie side by side. Each byte of a word serves one column of a
// quad, in the order 0, 2, 1, 3. A record holds its group's scale and minimum, or in a TWO_LEVEL format their
// multiples. The units of those are in a header before every second step.
template <int BITS, int LOWEST, int GROUP, bool MINIMA, class UNIT, bool TWO_LEVEL, bool NONLINEAR> struct Coded {
    static constexpr bool FLOATS = false;
    static constexpr float SHRINK = same_type<UNIT, f16> ? 0x1p-29f : 0x1p-44f;  // see round_scales
    static constexpr int LOW = BITS >= 8 ? 8 : BITS >= 4 ? 4 : 2, HIGH = BITS - LOW, NUMBERS = 1 + MINIMA;
    static constexpr int ROW_GROUPS = (STEP_COLUMNS + GROUP - 1) / GROUP, GROUPS = GROUP < 32 ? 2 : 1;
    static constexpr int RECORD = !TWO_LEVEL ? NUMBERS * sizeof(UNIT) : BITS == 2 ? 1 : NUMBERS;
    static constexpr int HEADER_BYTES = TWO_LEVEL ? TILE_ROWS * NUMBERS * 2 : 0;
    static constexpr int STEP_BYTES = TILE_ROWS * (STEP_COLUMNS * BITS / 8 + ROW_GROUPS * RECORD), PAIR_BYTES = HEADER_BYTES + 2 * STEP_BYTES;

    Words<8 * LOW> low;
    Words<8 * HIGH> high;
    Words<2 * GROUPS * RECORD> records;
    Words<HEADER_BYTES / 8> units;
    u32 scales[GROUPS], offsets[GROUPS];  // a bfloat16 for each row

    INLINE void read_header(const u8* header, u32 lane) { units.read(header + lane / 4 * (HEADER_BYTES / 8)); }

    INLINE void read_step(const u8* step, u32 lane) {
        records.read(step + 256 * BITS + lane * ROW_GROUPS / 4 * 2 * RECORD);
        low.read(step + lane * 16, 32 * 16);
        high.read(step + 256 * LOW + lane * 8 * HIGH);
        round_scales();
    }

    // read takes the first or the second of a pair of steps.
    INLINE void read(const u8* pair, int second, u32 lane) {
        read_header(pair, lane);
        read_step(pair + HEADER_BYTES + second * STEP_BYTES, lane);
    }

    // fetch reads a step of a tile from global memory.
    INLINE void fetch(const u8* w, const Part& part, int tile, int step, u32 lane) {
        read(w + part.offset + tile * part.tile_bytes + i64(step / 2) * PAIR_BYTES, step % 2, lane);
    }

    static INLINE int column(u32 lane, int q) { return lane % 4 * 32 + 4 * q; }

    // number returns a group's scale, or else its minimum, times a power of two.
    INLINE float number(int r, int group, bool minimum, float factor) const {
        const int record = 2 * group + r;
        if constexpr (!TWO_LEVEL) return records.template number<UNIT>(record * NUMBERS + minimum) * factor;
        else {
            const float unit = units.template number<f16>(r * NUMBERS + minimum) * factor;
            if constexpr (BITS == 2) return __fmul_rn(unit, records.at[0] >> (8 * record + 4 * minimum) & 15);
            else return __fmul_rn(unit, records.template number<i8>(record * NUMBERS + minimum));
        }
    }

    // A nonlinear code plus 128 is treated as a field of 8 bits.
    static constexpr int WIDTH = NONLINEAR ? 8 : BITS, FIRST_CODE = NONLINEAR ? -128 : LOWEST;

    // position is the bit at which row r's fields start in their bytes. Leaving them where they lie saves a shift.
    static constexpr int position(int r) { return HIGH == 0 && WIDTH < 8 ? r * LOW : 0; }

    // look_up turns the four nibbles at the bottom of x into bytes.
    static INLINE u32 look_up(u32 x) {
        constexpr u32 TABLE[] = {NONLINEAR_CODES};
        const u32 picks = x & 0x7777;
        return __byte_perm(__byte_perm(TABLE[0], TABLE[1], picks), __byte_perm(TABLE[2], TABLE[3], picks), 0x3210 | (x >> 1 & 0x4444));
    }

    // fields returns a quad's first or second two fields in the halves of a word.
    INLINE u32 fields(int r, int q, int second) const {
        const int octet = q / 2 * 2 + r;
        u32 x = low.at[octet * LOW / 8 * 2 + q % 2];
        if constexpr (NONLINEAR) x = __byte_perm(look_up(x), look_up(x >> 16), r ? 0x7531 : 0x6420);
        else x >>= octet * LOW % 8 - position(r);
        if constexpr (HIGH > 0) {
            const u32 y = high.at[octet * HIGH / 8 * 2 + q % 2];
            const int shift = octet * HIGH % 8 - LOW;
            // Each bit comes from x where the mask has it, and otherwise from y.
            asm("lop3.b32 %0, %0, %1, %2, 0xe4;" : "+r"(x) : "r"(shift >= 0 ? y >> shift : y << -shift), "n"(((1 << LOW) - 1) * 0x01010101));
        }
        if constexpr (WIDTH == 8) return __byte_perm(x, 0, second ? 0x4341 : 0x4240);
        else return x >> 8 * second & ((1 << WIDTH) - 1 << position(r)) * 0x00010001;
    }

    // quad widens four weights exactly as package blockformat does.
    INLINE Vec<float, 4> quad(int r, int q) const {
        const int group = q * GROUPS / 8;
        const float scale = number(r, group, false, 1);
        Vec<float, 4> values;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            // The field becomes the low bits of a float whose last place is worth 1.
            const u32 base = 0x4b000000 - (position(r) << 23);
            const float code = __uint_as_float(__byte_perm(fields(r, q, i / 2), base, i % 2 ? 0x7632 : 0x7610)) - (__uint_as_float(base) - FIRST_CODE);
            values[i] = __fmul_rn(scale, code);
            if constexpr (MINIMA) values[i] = __fadd_rn(values[i], number(r, group, true, 1));
        }
        return values;
    }

    // A field of up to 8 bits, read as a bfloat16, is its own value times 2^-133. So one multiply-add widens two
    // of them, with the numbers that this finds. The scale has to make up for that power. So that it cannot
    // overflow, the weights come out times SHRINK, which the kernel takes out of the sums again.
    INLINE void round_scales() {
        constexpr int MIDDLE = 1 << WIDTH - 1;
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            constexpr float LEAST[] = {0x1p-133f, 0x1p-133f * (1 << position(1))};
            const float scale[] = {number(0, group, false, SHRINK / LEAST[0]), number(1, group, false, SHRINK / LEAST[1])};
            scales[group] = pack_halves<bf16>(scale[0], scale[1]);
            float offset[2];
#pragma unroll
            for (int r = 0; r < 2; r++) {
                offset[r] = scale[r] * (FIRST_CODE * LEAST[r]);
                if constexpr (MINIMA) {
                    // The offset makes up for the scale's rounding at the middle code, which halves the error.
                    static_assert(FIRST_CODE == 0 || FIRST_CODE == -MIDDLE);
                    const float rounded = __uint_as_float(r ? scales[group] & 0xffff0000 : scales[group] << 16);
                    offset[r] = number(r, group, true, SHRINK) - rounded * (MIDDLE * LEAST[r]);
                    if constexpr (FIRST_CODE == 0) offset[r] += scale[r] * (MIDDLE * LEAST[r]);
                }
            }
            offsets[group] = pack_halves<bf16>(offset[0], offset[1]);
        }
    }

    // twice repeats row r's half of a pair.
    static INLINE u32 twice(u32 pair, int r) {
        if (r == 0) asm("{ .reg .b16 x, y; mov.b32 {x, y}, %0; mov.b32 %0, {x, x}; }" : "+r"(pair));
        else asm("{ .reg .b16 x, y; mov.b32 {x, y}, %0; mov.b32 %0, {y, y}; }" : "+r"(pair));
        return pair;
    }

    // operand returns a quad of both rows, times SHRINK, as the first operand of an mma of bfloat16.
    INLINE Vec<u32, 4> operand(int q) const {
        Vec<u32, 4> a;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int r = i % 2, group = q * GROUPS / 8;
            asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(a[i]) : "r"(fields(r, q, i / 2)), "r"(twice(scales[group], r)), "r"(twice(offsets[group], r)));
        }
        return a;
    }
};

// swizzle gives the place in shared memory of a row's vector of 16 bytes. With it, lanes that each read 32 halves meet no bank twice.
INLINE u32 swizzle(u32 row, u32 vector) { return vector ^ (vector / 8 % 2 + row % 2 * 2); }

// Floats is a lane's share of a step of plain floats. Those stay in rows, padded to a multiple of 8 columns.
template <class S> struct Floats {
    static constexpr bool FLOATS = true;
    static constexpr float SHRINK = 1;
    static constexpr int HEADER_BYTES = 0, STEP_BYTES = TILE_ROWS * STEP_COLUMNS * sizeof(S);

    Words<4 * sizeof(S)> quads[2][8];

    // read takes a step of halves that was copied to shared memory, swizzled.
    INLINE void read(const u8* pair, int second, u32 lane) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const u32 row = lane / 4 + i / 4 * 8;
            Words<16> v;
            v.read(pair + second * STEP_BYTES + row * 256 + swizzle(row, lane % 4 * 4 + i % 4) * 16);
#pragma unroll
            for (int j = 0; j < 4; j++) quads[i / 4][i % 4 * 2 + j / 2].at[j % 2] = v.at[j];
        }
    }

    // fetch reads from global memory. It gives neighbouring lanes neighbouring quads, unlike read.
    INLINE void fetch(const u8* w, const Part& part, int tile, int step, u32 lane) {
        const i64 row_bytes = part.tile_bytes / TILE_ROWS;
#pragma unroll
        for (int i = 0; i < 16; i++) {
            const int row = tile * TILE_ROWS + lane / 4 + i / 8 * 8;
            const i64 at = (i64(step) * STEP_COLUMNS + column(lane, i % 8)) * sizeof(S);
            quads[i / 8][i % 8] = {};
            if (row < part.rows && at < row_bytes) quads[i / 8][i % 8].read(w + part.offset + row * row_bytes + at);
        }
    }

    static INLINE int column(u32 lane, int q) { return lane % 4 * 4 + 16 * q; }

    INLINE Vec<float, 4> quad(int r, int q) const {
        Vec<float, 4> values;
#pragma unroll
        for (int i = 0; i < 4; i++) values[i] = quads[r][q].template number<S>(i);
        return values;
    }

    INLINE Vec<u32, 4> operand(int q) const {
        Vec<u32, 4> a;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const Vec<float, 4> values = quad(i % 2, q);
            a[i] = same_type<S, bf16> ? quads[i % 2][q].at[i / 2] : pack_halves<bf16>(values[i / 2 * 2], values[i / 2 * 2 + 1]);
        }
        return a;
    }
};

template <class First, class... Rest> struct FormatList {
    static constexpr int COUNT = 1 + sizeof...(Rest);
    template <class Visit> static INLINE void pick(int format, Visit visit) {
        if constexpr (sizeof...(Rest) > 0) {
            if (format > 0) return FormatList<Rest...>::pick(format - 1, visit);
        }
        visit(First());
    }
};

// with_format calls visit with a value of the type of a part's format.
template <class Visit> INLINE void with_format(int format, Visit visit) { FormatList<FORMATS>::pick(format, visit); }
