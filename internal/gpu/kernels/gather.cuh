// The indices of a gather.

#include "index.cuh"

// A Lookup says how to read indices; see gatherLookup.
struct Lookup {
    Extent count;
    i64 length;
    int wide, wrap, match_outer, unused;

    // position resolves the i-th index of an outer position. It gives -1, and raises the fault, if that is out of range.
    INLINE i64 position(const void* indices, i64 outer, i64 i, Fault* fault) const {
        return resolve(read(indices, outer, i), fault);
    }

    INLINE i64 read(const void* indices, i64 outer, i64 i) const {
        return read_index(indices, wide, match_outer ? outer * count.size + i : i);
    }

    INLINE i64 resolve(i64 index, Fault* fault) const {
        i64 at = wrap && index < 0 ? index + length : index;
        if (within(at, length)) return at;
        fault->raise(BAD_GATHER_INDEX, index, length);
        return -1;
    }
};
