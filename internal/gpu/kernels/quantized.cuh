// What all the quantised convolution's kernels share.

enum Code { NONE, UINT4, UINT8, INT8, INT32 };

// LANES channels of a pixel lie together, and make a block.
constexpr int LANES = 8;

// Zeros holds the filter's zero points, for the output channels of one launch; see eachZeros.
struct Zeros {
    int first, count;
    i16 of[512];
};

// read_code reads a lane of a tensor at any alignment.
INLINE int read_code(const void* tensor, int code, i64 lane) {
    if (code == INT32) return static_cast<const int*>(tensor)[lane];
    const int byte = static_cast<const u8*>(tensor)[code == UINT4 ? lane >> 1 : lane];
    return code == UINT4 ? byte >> (lane & 1) * 4 & 15 : code == INT8 ? i8(byte) : byte;
}

// add_wraps adds a term to a sum, and reports whether the true total is beyond an int's range.
INLINE bool add_wraps(int& sum, int term) {
    const int before = sum;
    sum = u32(sum) + u32(term);
    return ((before ^ sum) & (term ^ sum)) < 0;
}

// An InputAxis says that tap t of output o reads o * stride + t * dilation - pad, which wraps in the padding.
struct InputAxis { u32 size, stride, dilation, pad; };

// A Reach finds the input blocks that a tile of output channels reads. A tile
// may span groups, and its packed filter then adds nothing for the others' channels.
struct Reach {
    Divisor group_outputs;
    u32 group_inputs;

    INLINE u32 first_block(u32 first_channel) const { return group_outputs.divide(first_channel) * group_inputs / LANES; }
};

// A packed filter starts with the Terms of each output channel. It stores
// w − zero + remainder, where the remainder is 0 unless that would not fit.
struct alignas(8) Terms { int sum, remainder; };  // sum is that of w − zero
