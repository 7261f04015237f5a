// A stable radix sort of a gather's indices, a byte at a time. An entry's key is
// the row of data that it picks, or the number of rows if its index is bad. Key
// holds that and the number of entries. Each block takes one span of the entries.

#include "gather.cuh"
#include "gather_entry.cuh"

constexpr int THREADS = 1024, WARPS = THREADS / 32, DIGITS = 256;

INLINE u32 digit_of(Key key, int shift) { return key >> shift & (DIGITS - 1); }

// sort_count counts each digit in each span, as [block][digit]. The first pass makes the entries too.
KERNEL(THREADS) sort_count(const void* indices, Entry* entries, Key* counts, Fault* fault, Lookup lookup, i64 rows,
                           i64 total, i64 span, int shift) {
    __shared__ Key seen[DIGITS];
    if (threadIdx.x < DIGITS) seen[threadIdx.x] = 0;
    __syncthreads();
    i64 end = min((blockIdx.x + 1) * span, total);
    for (i64 at = blockIdx.x * span + threadIdx.x; at < end; at += THREADS) {
        if (shift == 0) {
            i64 list = at, i = lookup.count.split(list), position = lookup.position(indices, list, i, fault);
            entries[at] = {Key(position < 0 ? rows : list * lookup.length + position), Key(at)};
        }
        atomicAdd(&seen[digit_of(entries[at].key, shift)], Key(1));
    }
    __syncthreads();
    if (threadIdx.x < DIGITS) counts[blockIdx.x * DIGITS + threadIdx.x] = seen[threadIdx.x];
}

// find_places sets next to where this block's first entry with each digit goes.
INLINE void find_places(Key* next, const Key* counts) {
    __shared__ Key totals[DIGITS], of_warp[DIGITS / 32];
    u32 digit = threadIdx.x % DIGITS, lane = threadIdx.x % 32;
    if (threadIdx.x < DIGITS) totals[digit] = next[digit] = 0;
    Key all = 0, earlier = 0;
#pragma unroll 8
    for (u32 block = threadIdx.x / DIGITS; block < gridDim.x; block += THREADS / DIGITS) {
        Key count = counts[block * DIGITS + digit];
        all += count;
        earlier += block < blockIdx.x ? count : 0;
    }
    __syncthreads();
    atomicAdd(&totals[digit], all);
    atomicAdd(&next[digit], earlier);
    __syncthreads();
    Key through = totals[digit];
    for (int step = 1; step < 32; step *= 2) {
        Key below = __shfl_up_sync(~0u, through, step);
        if (lane >= step) through += below;
    }
    if (threadIdx.x < DIGITS && lane == 31) of_warp[digit / 32] = through;
    __syncthreads();
    if (threadIdx.x >= DIGITS) return;
    for (u32 warp = 0; warp < digit / 32; warp++) through += of_warp[warp];
    next[digit] += through - totals[digit];
}

KERNEL(THREADS) sort_scatter(const Entry* __restrict__ from, Entry* to, const Key* __restrict__ counts, i64 total, i64 span, int shift) {
    __shared__ Key next[DIGITS], place[DIGITS];
    __shared__ u16 before[WARPS][DIGITS];  // first each warp's count, then that of the warps before it
    find_places(next, counts);
    u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    i64 end = min((blockIdx.x + 1) * span, total);
    for (i64 first = blockIdx.x * span; first < end; first += THREADS) {
        bool exists = first + threadIdx.x < end;
        Entry entry = exists ? from[first + threadIdx.x] : Entry{};
        for (u32 i = lane; i < DIGITS; i += 32) before[warp][i] = 0;
        __syncwarp();
        u32 digit = exists ? digit_of(entry.key, shift) : DIGITS;
        u32 alike = __match_any_sync(~0u, digit), rank = __popc(alike & ((1u << lane) - 1));
        if (exists && rank == 0) before[warp][digit] = __popc(alike);
        __syncthreads();
        if (threadIdx.x < DIGITS) {
            u32 sum = 0;
#pragma unroll
            for (int w = 0; w < WARPS; w++) {
                u32 count = before[w][threadIdx.x];
                before[w][threadIdx.x] = sum;
                sum += count;
            }
            place[threadIdx.x] = next[threadIdx.x];
            next[threadIdx.x] += sum;
        }
        __syncthreads();
        if (exists) to[place[digit] + before[warp][digit] + rank] = entry;
        __syncwarp();
    }
}

// sort_starts finds the first sorted entry of each row, and of the row after the last.
KERNEL(256) sort_starts(const Entry* __restrict__ entries, Key* starts, i64 rows, i64 total) {
    i64 row = thread_index();
    if (row > rows) return;
    Key low = 0, high = total;
    while (low < high) {
        Key middle = low + (high - low) / 2;
        if (entries[middle].key < Key(row)) low = middle + 1;
        else high = middle;
    }
    starts[row] = low;
}
