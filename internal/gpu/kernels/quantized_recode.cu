// Converts between floats and codes of CODE_BITS bits, with a thread for each item.
#include "quantized_recode.cuh"

KERNEL(256) to_codes(float* floats, void* codes, float scale, float zero, const __grid_constant__ Recoding p, i64 items) {
    await_earlier_kernels();
    if (thread_index() < items) RecodingItem<CODE_BITS>(p, thread_index()).to_codes(floats, codes, scale, zero);
}

KERNEL(256) to_floats(float* floats, void* codes, float scale, float zero, const __grid_constant__ Recoding p, i64 items) {
    await_earlier_kernels();
    if (thread_index() < items) RecodingItem<CODE_BITS>(p, thread_index()).to_floats(floats, nullptr, codes, scale, zero);
}
