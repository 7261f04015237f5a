// Draws of classes, as op.Multinomial defines them. Each thread makes one.

#include "index.cuh"

KERNEL(256) multinomial(const double* totals, const double* points, i64* out, Fault* fault, i64 rows, i64 classes, Extent count) {
    i64 draw = thread_index(), row = draw;
    count.split(row);
    if (row >= rows) return;
    const double* sums = totals + row * classes;
    double total = sums[classes - 1], point = points[draw] * total;
    if (!(total > 0 && total < INFINITY)) fault->raise(BAD_PROBABILITIES, row, rows);
    i64 low = 0, high = classes - 1;
    while (low < high) {
        i64 middle = (low + high) / 2;
        if (sums[middle] > point || sums[middle] == total) high = middle;
        else low = middle + 1;
    }
    out[draw] = low;
}
