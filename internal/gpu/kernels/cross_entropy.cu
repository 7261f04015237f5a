// Cross-entropy of logits against labels.

#include "index.cuh"
#include "row.cuh"

// read_label gives -1 for a row that takes no part.
INLINE i64 read_label(const Row& row, const void* labels, int wide, Fault* fault) {
    if (row.length == 0) return -1;
    i64 label = read_index(labels, wide, row.index);
    if (within(label, row.length)) return label;
    if (label != IGNORED_LABEL && row.lane == 0) fault->raise(BAD_LABEL, label, row.length);
    return -1;
}

struct Tally {
    double loss, rows;

    // conclude adds up the block's tallies. A block that is alone has the answer; others leave their share.
    INLINE void conclude(Tally* shares, T* mean, double* count) const {
        Tally whole = {group_sum(loss, blockDim.x), group_sum(rows, blockDim.x)};
        if (threadIdx.x != 0) return;
        if (gridDim.x > 1) {
            shares[blockIdx.x] = whole;
        } else {
            *mean = convert<T>(whole.loss / whole.rows);
            *count = whole.rows;
        }
    }
};

KERNEL(MOST_THREADS) cross_entropy(const T* logits, const void* labels, T* loss, double* count, Tally* shares, Fault* fault,
                                   i64 rows, i64 classes, int lanes, int wide_labels, i64 turns) {
    await_earlier_kernels();
    Tally tally = {};
    for (i64 turn = blockIdx.x; turn < turns; turn += gridDim.x) {
        Row row(turn, rows, classes, lanes);
        i64 label = read_label(row, labels, wide_labels, fault);
        Exponentials e(row, logits);
        if (label < 0 || row.lane != 0) continue;
        tally.loss += e.largest - widen(logits[row.start + label]) + log(e.sum);
        tally.rows++;
    }
    tally.conclude(shares, loss, count);
}

KERNEL(MOST_THREADS) cross_entropy_conclude(const Tally* shares, T* loss, double* count, int blocks) {
    await_earlier_kernels();
    Tally tally = {};
    for (int i = threadIdx.x; i < blocks; i += blockDim.x) tally.loss += shares[i].loss, tally.rows += shares[i].rows;
    tally.conclude(nullptr, loss, count);
}

KERNEL(MOST_THREADS) cross_entropy_grad(const T* logits, const void* labels, const T* loss_grad, const double* count, T* grad,
                                        Fault* fault, i64 rows, i64 classes, int lanes, int wide_labels) {
    await_earlier_kernels();
    Row row(blockIdx.x, rows, classes, lanes);
    Real weight = widen(*loss_grad) / Real(*count);
    i64 label = read_label(row, labels, wide_labels, fault);
    Exponentials e(row, logits);
    Real largest = e.largest, scale = 1 / e.sum;
    e.map(row, logits, grad, [=](Real v, i64 at) { return label < 0 ? 0 : (exp(v - largest) * scale - (at == label)) * weight; });
}

// The kernels below give a loss for each row, as op.WeightedCrossEntropy defines it.

KERNEL(MOST_THREADS) weighted_cross_entropy(const T* logits, const void* labels, const Real* weights, Real* losses, Real* label_weights,
                                            Fault* fault, Real smoothing, i64 rows, i64 classes, int lanes, int wide_labels) {
    await_earlier_kernels();
    Row row(blockIdx.x, rows, classes, lanes);
    const i64 label = read_label(row, labels, wide_labels, fault);
    Exponentials e(row, logits);
    const Real log_sum = log(e.sum);
    double all_classes = 0;
    if (smoothing != 0) {
        for (i64 chunk = e.last; chunk >= 0; chunk -= row.chunk_step()) {
            if (chunk != e.last) e.held = row.read(logits, chunk, 0);
            Real part = 0;
#pragma unroll
            for (int i = 0; i < Chunk::SIZE; i++) {
                if (const i64 at = chunk + row.offset(i); at < row.length) part += weights[at] * (e.largest - e.held[i] + log_sum);
            }
            all_classes += part;
        }
        all_classes = group_sum(all_classes, lanes);
    }
    if (row.length == 0 || row.lane != 0) return;
    Real loss = 0, weight = 0;
    if (label >= 0) {
        weight = weights[label];
        loss = (1 - smoothing) * weight * (e.largest - widen(logits[row.start + label]) + log_sum) + smoothing * Real(all_classes / classes);
    }
    losses[row.index] = loss, label_weights[row.index] = weight;
}

KERNEL(MOST_THREADS) weighted_cross_entropy_grad(const T* logits, const void* labels, const Real* weights, const Real* loss_grads,
                                                 const Real* weight_sum, T* grad, Fault* fault, Real smoothing,
                                                 i64 rows, i64 classes, int lanes, int wide_labels) {
    await_earlier_kernels();
    Row row(blockIdx.x, rows, classes, lanes);
    const i64 label = read_label(row, labels, wide_labels, fault);
    Exponentials e(row, logits);
    const Real dy = label < 0 ? 0 : loss_grads[row.index], own = label < 0 ? 0 : (1 - smoothing) * weights[label];
    const Real spread = smoothing / classes, largest = e.largest, scale = (own + spread * *weight_sum) / e.sum;
    e.map(row, logits, grad, [=](Real v, i64 at) {
        if (label < 0 || at >= classes) return Real(0);
        return (exp(v - largest) * scale - spread * weights[at] - (at == label ? own : 0)) * dy;
    });
}
