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

KERNEL(256) resample_copies(const W* x, W* y, const i64* row_sources, const i64* column_sources, Shape s) {
    await_earlier_kernels();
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

struct Tap {
    i64 source;
    F weight;
    bool exists;
};

KERNEL(256) resample(const T* x, T* y, const i64* row_sources, const i64* column_sources,
                     const i64* row_starts, const i64* column_starts, const F* row_weights,
                     const F* column_weights, Shape s) {
    await_earlier_kernels();
    Place p(s);
    if (p.planes <= 0) return;
    i64 first_row = row_starts[p.row], row_end = min(row_starts[p.row + 1], first_row + s.rows.most_taps);
    i64 first_column = column_starts[p.column], column_end = min(column_starts[p.column + 1], first_column + s.columns.most_taps);
    Vec<F, VEC> sums[BATCH] = {};
    auto add = [&](bool exists, i64 row, i64 column, F weight) {
        const T* pixel = x + (p.input + (row * s.columns.in + column) * s.vectors.size) * VEC;
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            Vec<T, VEC> values = load_if<VEC>(exists && b < p.planes, pixel + b * p.input_step * VEC);
#pragma unroll
            for (int i = 0; i < VEC; i++) sums[b][i] += weight * widen(values[i]);
        }
    };
    if (s.rows.most_taps <= 2 && s.columns.most_taps <= 2) {  // Without loops, all the loads are in flight together.
        Tap rows[2], columns[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            rows[i] = first_row + i < row_end ? Tap{row_sources[first_row + i], row_weights[first_row + i], true} : Tap{};
            columns[i] = first_column + i < column_end ? Tap{column_sources[first_column + i], column_weights[first_column + i], true} : Tap{};
        }
#pragma unroll
        for (int i = 0; i < 4; i++) {
            Tap row = rows[i / 2], column = columns[i % 2];
            add(row.exists && column.exists, row.source, column.source, row.weight * column.weight);
        }
    } else {
#pragma unroll 1
        for (i64 r = first_row; r < row_end; r++) {
#pragma unroll 2
            for (i64 c = first_column; c < column_end; c++) add(true, row_sources[r], column_sources[c], row_weights[r] * column_weights[c]);
        }
    }
#pragma unroll
    for (int b = 0; b < BATCH; b++) {
        if (b < p.planes) store(y + (p.output + b * p.output_step) * VEC, convert_all<T>(sums[b]));
    }
}

#endif
