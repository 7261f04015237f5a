// Index arithmetic for tensors of any size.

__noinline__ i64 divide_wide(i64 n, i64 d) { return u64(n) / u64(d); }

// An Extent is the size of an axis; see newExtent. It divides quickly below 2^31, and rightly beyond.
struct Extent {
    i64 size;
    Divisor narrow;

    // split leaves the quotient in n, which is not negative, and returns the remainder.
    INLINE i64 split(i64& n) const {
        if ((n | size) >> 31 == 0) {
            u32 quotient = n, remainder = narrow.split(quotient);
            n = quotient;
            return remainder;
        }
        i64 whole = n;
        n = divide_wide(n, size);
        return whole - n * size;
    }
};

// within reports whether 0 <= at < size.
INLINE bool within(i64 at, i64 size) { return u64(at) < u64(size); }

// Indices are int32 or int64 values, as a flag says, so that one kernel serves both.
INLINE i64 read_index(const void* indices, bool wide, i64 at) {
    return wide ? static_cast<const i64*>(indices)[at] : static_cast<const i32*>(indices)[at];
}

// A WindowAxis is one axis of an op.Window; see windowAxis.
struct WindowAxis {
    Extent in, out, stride;
    i64 size, dilation, pad, pad_after;

    // source is the input position that a tap of an output reads. It may be padding.
    INLINE i64 source(i64 output, i64 tap) const { return output * stride.size - pad + tap * dilation; }

    // reader is the output whose tap reads an input position, or -1.
    INLINE i64 reader(i64 input, i64 tap) const {
        i64 output = input + pad - tap * dilation;
        if (output < 0 || stride.split(output) != 0) return -1;
        return output < out.size ? output : -1;
    }
};
