// Combines each element of the data with its updates, which gather_sort.cu has put in their order.

#include "gather_entry.cuh"
#include "index.cuh"

#if REPLACES
typedef Word<WORD_BYTES> T;
#endif

enum Combine { REPLACE, SUM, PRODUCT, MAX, MIN, MEAN, MEAN_OF_UPDATES };

// The data is [outer, rows, block], and the updates are [outer, count, block].
KERNEL(256) scatter(T* data, const T* __restrict__ updates, const Entry* __restrict__ entries, const Key* __restrict__ starts,
                    Extent rows, Extent block, i64 count, i64 elements, int combine) {
    i64 at = thread_index(), outer = at, column = block.split(outer), row = rows.split(outer);
    if (at >= elements) return;
    Key first = starts[row], end = starts[row + 1];
    if (first == end) return;
    updates += outer * count * block.size + column;
#if REPLACES
    data[at] = updates[entries[end - 1].origin * block.size];
#else
    T value = data[at];
    if (combine >= MEAN) {  // Quotients and remainders are added up apart, so that no sum overflows.
        T terms = end - first + (combine == MEAN), own = combine == MEAN ? value : 0;
        value = own / terms;
        T remainders = own - value * terms;
        for (Key e = first; e < end; e++) {
            T update = updates[entries[e].origin * block.size], quotient = update / terms;
            value += quotient;
            remainders += update - quotient * terms;
        }
        data[at] = value + (remainders < T(0) ? remainders - (terms - 1) : remainders) / terms;
        return;
    }
#pragma unroll 4
    for (Key e = first; e < end; e++) {
        T update = updates[entries[e].origin * block.size];
        if (combine == SUM) value += update;
        else if (combine == PRODUCT) value *= update;
        else if (update != update || (combine == MAX ? update > value : update < value)) value = update;
    }
    data[at] = value;
#endif
}
