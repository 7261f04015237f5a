// How the rows of many new tokens, and their keys, are divided among blocks or warps.

#include "cache.cuh"

// A Schedule is mirrored by cacheSchedule. Jobs count splits fastest, then key heads,
// then sequences, and last the tiles of rows, from the one that sees the most keys.
struct Schedule {
    Divisor splits, sequences;
    int tiles, jobs;
    int least_steps;  // of a split
};

// A Job is a tile of ROWS rows, with one split of the keys that they see. It takes those in steps
// of KEYS, from a multiple of ALIGN. The splits follow the length on the device, so some jobs are idle.
template <int ROWS, int KEYS, int ALIGN> struct Job {
    const Problem& p;
    int sequence, key_head, top, split;
    int length, live_rows;     // The sequence's later rows are padding.
    int first_seen, end_seen;  // the keys that any of the tile's rows sees
    int splits, first_key, steps;

    INLINE Job(const Cache& cache, const Schedule& schedule, u32 index) : p(cache.p) {
        split = schedule.splits.split(index);
        key_head = p.key_heads.split(index);
        sequence = schedule.sequences.split(index);
        top = (schedule.tiles - 1 - index) * ROWS;
        const Sequence s = cache.usable(cache.read_sequence(sequence));
        length = s.length, live_rows = s.count * p.group.value;
        first_seen = end_seen = 0;
        if (top < live_rows) first_seen = p.first_seen(position(top)), end_seen = position(top + ROWS - 1) + 1;

        const u32 start = first_seen / ALIGN * ALIGN, all_steps = (end_seen - start + KEYS - 1) / KEYS;
        const u32 each = max(schedule.splits.divide(all_steps + p.splits - 1), schedule.least_steps);
        splits = max((all_steps + each - 1) / each, 1);
        first_key = start + split * each * KEYS;
        steps = is_idle() ? 0 : min(each, all_steps - split * each);
    }

    INLINE bool is_idle() const { return split >= splits; }
    INLINE bool has_row(int row) const { return row < p.tokens * p.group.value; }

    // position is that of a row's token. Padding counts as the last token.
    INLINE int position(int row) const { return length + p.group.divide(max(min(row, live_rows - 1), 0)); }
};
