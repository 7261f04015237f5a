// The gradient of a gather, added in whatever order the threads arrive.

#include "gather.cuh"

KERNEL(256) gather_grad_atomic(T* data, const void* indices, const T* grad, Fault* fault, Lookup lookup, Extent block, i64 elements) {
    i64 at = thread_index(), outer = at;
    if (at >= elements) return;
    i64 column = block.split(outer), i = lookup.count.split(outer), position = lookup.position(indices, outer, i, fault);
    if (position >= 0) atomicAdd(data + (outer * lookup.length + position) * block.size + column, grad[at]);
}
