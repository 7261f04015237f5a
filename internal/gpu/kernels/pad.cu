// Pads, crops and reverses axes, for words of any type.

#include "index.cuh"
#include "pad.cuh"

typedef Word<WORD_BYTES> W;

struct Axis {
    Extent out;
    i64 in, before, reversed;

    // source is op.PadAxis.Source.
    INLINE i64 source(i64 position, int mode) const {
        i64 at = position - before;
        if (!within(at, in)) {
            if (mode == PAD_CONSTANT) return -1;
            at = move_inside(at, in, mode);
        }
        return reversed ? in - 1 - at : at;
    }
};

// The axes are listed from the innermost, along which a row lies. Each position in a row is a block of words.
struct Shape {
    Axis axes[8];
    Extent lanes, block;
    i64 rank, mode, value_size;
};

// A thread writes BATCH words of one row, which lie lanes apart.
KERNEL(256) pad(const W* __restrict__ x, W* y, const u8* __restrict__ value, Shape s, i64 rows) {
    i64 row = thread_index(), lane = s.lanes.split(row);
    if (row >= rows) return;
    i64 row_words = s.axes[0].out.size * s.block.size, stride = s.axes[0].in * s.block.size, start = 0;
    y += row * row_words;
    bool inside = true;
#pragma unroll
    for (int i = 1; i < 8; i++) {
        if (i >= s.rank) break;
        i64 source = s.axes[i].source(s.axes[i].out.split(row), s.mode);
        inside &= source >= 0;
        start += source * stride;
        stride *= s.axes[i].in;
    }
    W constant{};
    if (value) {
        u8 bytes[WORD_BYTES];
#pragma unroll
        for (int i = 0; i < WORD_BYTES; i++) bytes[i] = value[i & (s.value_size - 1)];
        memcpy(&constant, bytes, WORD_BYTES);
    }
    W words[BATCH];
#pragma unroll
    for (int b = 0; b < BATCH; b++) {
        i64 position = min(lane + b * s.lanes.size, row_words - 1), word = s.block.split(position);
        i64 source = s.axes[0].source(position, s.mode);
        words[b] = inside && source >= 0 ? x[start + source * s.block.size + word] : constant;
    }
#pragma unroll
    for (int b = 0; b < BATCH; b++) {
        if (lane + b * s.lanes.size < row_words) y[lane + b * s.lanes.size] = words[b];
    }
}
