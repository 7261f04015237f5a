// The order of terms and weights that conv_resident.cu reads, and conv_resident_pack.cu writes.
//
// A step is 32 terms of the sums. In it, each of four adjacent lanes has 8 terms of a pixel.

constexpr int STEP_TERMS = 32, LANE_TERMS = 8;

// A Term is a tap of the filter, and an input channel.
struct Term {
    u32 y, x, channel;
    bool exists;
};

// Terms go by slice of channels, row, column and channel, so that adjacent steps read the same pixels.
struct Terms {
    Divisor slice, columns, rows;
    u32 count, width;  // Each load brings width adjacent terms.
    Divisor padded_row;  // Where pairs are loaded, each row of the filter is padded to whole, aligned pairs.
    u32 lead, row_terms;  // the padding before its terms, and their number

    // of_lane gives a lane's i-th term in a step. Adjacent lanes load adjacent terms.
    INLINE Term of_lane(u32 step, u32 lane, u32 i) const {
        u32 term = step * STEP_TERMS + (i & -width) * 4 + lane * width + (i & width - 1);
        bool exists = true;
        if (width == 2) {
            const u32 in_row = padded_row.split(term) - lead;
            exists = in_row < row_terms, term = term * row_terms + (exists ? in_row : 0);
        }
        exists &= term < count;
        const u32 channel = slice.split(term), x = columns.split(term), y = rows.split(term);
        return {y, x, term * slice.value + channel, exists};
    }
};
