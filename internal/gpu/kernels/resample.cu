// Weighted sums of pixels, by a table for the rows and one for the columns; see op.Resample.

#include "index.cuh"

struct Shape {
    struct {
        Extent out;
        i64 in, most_taps;
    } rows, columns;
    Extent vectors;  // in a pixel
    i64 outer;
};

// A Place is a thread's work: one vector of one pixel, in up to BATCH planes. Its offsets count vectors.
struct Place {
    i64 row, column, input, output, input_step, output_step;
    int planes;

    INLINE Place(const Shape& s) {
        i64 plane = thread_index(), vector = s.vectors.split(plane);
        column = s.columns.out.split(plane);
        row = s.rows.out.split(plane);
        plane *= BATCH;
        planes = min(s.outer - plane, i64(BATCH));
        input_step = s.rows.in * s.columns.in * s.vectors.size;
        output_step = s.rows.out.size * s.columns.out.size * s.vectors.size;
        input = plane * input_step + vector;
        output = plane * output_step + (row * s.columns.out.size + column) * s.vectors.size + vector;
    }
};

#if COPIES

typedef Word<WORD_BYTES> W;

KERNEL(256) resample_copies(const W* __restrict__ x, W* y, const i64* __restrict__ row_sources,
                            const i64* __restrict__ column_sources, Shape s) {
    Place p(s);
    if (p.planes <= 0) return;
    x += p.input + (row_sources[p.row] * s.columns.in + column_sources[p.column]) * s.vectors.size;
    W words[BATCH];
#pragma unroll
    for (int b = 0; b < BATCH; b++) words[b] = x[min(b, p.planes - 1) * p.input_step];
#pragma unroll
    for (int b = 0; b < BATCH; b++) {
        if (b < p.planes) y[p.output + b * p.output_step] = words[b];
    }
}

#else

typedef Wide<T> F;

KERNEL(256) resample(const T* __restrict__ x, T* y, const i64* __restrict__ row_sources, const i64* __restrict__ column_sources,
                     const i64* __restrict__ row_starts, const i64* __restrict__ column_starts, const F* __restrict__ row_weights,
                     const F* __restrict__ column_weights, Shape s) {
    Place p(s);
    if (p.planes <= 0) return;
    i64 first_row = row_starts[p.row], row_end = min(row_starts[p.row + 1], first_row + s.rows.most_taps);
    i64 first_column = column_starts[p.column], column_end = min(column_starts[p.column + 1], first_column + s.columns.most_taps);
    Vec<F, VEC> sums[BATCH] = {};
#pragma unroll 1
    for (i64 c = first_column; c < column_end; c++) {
        const T* column = x + (p.input + column_sources[c] * s.vectors.size) * VEC;
        F column_weight = column_weights[c];
#pragma unroll 2
        for (i64 r = first_row; r < row_end; r++) {
            const T* pixel = column + row_sources[r] * (s.columns.in * s.vectors.size * VEC);
            F weight = row_weights[r] * column_weight;
#pragma unroll
            for (int b = 0; b < BATCH; b++) {
                Vec<T, VEC> values = load_if<VEC>(b < p.planes, pixel + b * p.input_step * VEC);
#pragma unroll
                for (int i = 0; i < VEC; i++) sums[b][i] += weight * widen(values[i]);
            }
        }
    }
#pragma unroll
    for (int b = 0; b < BATCH; b++) {
        if (b < p.planes) store(y + (p.output + b * p.output_step) * VEC, convert_all<T>(sums[b]));
    }
}

#endif
