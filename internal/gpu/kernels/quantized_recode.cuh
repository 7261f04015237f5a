// Converts between channels-last floats and blocked codes; see op.Recoding.
// An item is one block of channels of one pixel of the floats. Signed bytes have their top bit flipped, so all codes here are unsigned.
#include "index.cuh"
#include "quantized.cuh"

struct Recoding {
    WindowAxis y, x;
    Extent blocks;
    i64 channels, image_items;
    u32 flip, lift;  // lift is what flipping adds to a code
};

template <int BITS> struct RecodingItem {
    static constexpr int WORDS = BITS / 4, EACH = 32 / BITS, MOST = (1 << BITS) - 1;
    typedef Vec<u32, WORDS> Codes;
    const Recoding& p;
    i64 first_float, first_dense, plane, row, column;  // plane counts the blocks of codes before the item's image and channels
    int lanes;

    INLINE RecodingItem(const Recoding& p, i64 at) : p(p) {
        const i64 block = p.blocks.split(at);
        first_float = at * p.channels + block * LANES;
        lanes = min(p.channels - block * LANES, i64(LANES));
        column = p.x.out.split(at);
        row = p.y.out.split(at);
        first_dense = ((at * p.channels + block * LANES) * p.y.out.size + row) * p.x.out.size + column;
        plane = (at * p.blocks.size + block) * p.y.in.size * p.x.in.size;
    }

    INLINE bool is_vector(const float* floats) const { return lanes == LANES && u64(floats) % 16 == 0; }

    INLINE void to_codes(const float* floats, void* codes, float scale, float zero) const {
        floats += first_float;
        Vec<float, LANES> values = {};
        if (is_vector(floats)) {
            values = load<LANES>(floats);
        } else {
#pragma unroll
            for (int i = 0; i < LANES; i++) {
                if (i < lanes) values[i] = floats[i];
            }
        }
        zero += p.lift;
        Codes words = {};
#pragma unroll
        for (int i = 0; i < LANES; i++) {
            // Division takes a slow path for 0, which is a common value.
            const bool divides = fabsf(values[i]) > 0;
            const float steps = rintf(__fdiv_rn(divides ? values[i] : scale, scale));
            words[i / EACH] |= u32(fminf(fmaxf((divides ? steps : 0) + zero, 0), MOST)) << i % EACH * BITS;
        }
#pragma unroll
        for (int i = 0; i < WORDS; i++) words[i] ^= p.flip;
        store(static_cast<u32*>(codes) + (plane + row * p.x.in.size + column) * WORDS, words);
    }

    // to_floats writes the same values to dense, in row-major order, unless that is null.
    INLINE void to_floats(float* floats, float* dense, const void* codes, float scale, float zero) const {
        const i64 top = p.y.source(row, 0), left = p.x.source(column, 0), first_row = max(top, 0ll), first_column = max(left, 0ll);
        const int rows = min(top + p.y.size, p.y.in.size) - first_row, columns = min(left + p.x.size, p.x.in.size) - first_column;
        const u32* from = static_cast<const u32*>(codes) + (plane + first_row * p.x.in.size + first_column) * WORDS;
        u32 greatest[LANES] = {};
#pragma unroll 1
        for (int down = 0; down < rows; down++, from += p.x.in.size * WORDS) {
#pragma unroll 2
            for (int across = 0; across < columns; across++) {
                const Codes words = load<WORDS>(from + across * WORDS);
#pragma unroll
                for (int i = 0; i < LANES; i++) greatest[i] = max(greatest[i], (words[i / EACH] ^ p.flip) & u32(MOST) << i % EACH * BITS);
            }
        }
        Vec<float, LANES> values;
#pragma unroll
        for (int i = 0; i < LANES; i++) values[i] = __fmul_rn(float(greatest[i] >> i % EACH * BITS) - (zero + p.lift), scale);
#pragma unroll
        for (int i = 0; i < LANES; i++) {
            if (dense && i < lanes) dense[first_dense + i * p.y.out.size * p.x.out.size] = values[i];
        }
        floats += first_float;
        if (is_vector(floats)) return store(floats, values);
#pragma unroll
        for (int i = 0; i < LANES; i++) {
            if (i < lanes) floats[i] = values[i];
        }
    }
};
