// One warp of this kernel runs three times in each collective: before the headers are gathered, after that, and after the data.
// So the ranks are compared, and the host can see a stall, in a replay too.
typedef unsigned long long u64;

enum { DIGEST = 0, FLAGS = 1, HEADER_WORDS = 32 };
enum { HAS_DATA = 1, FAILED = 2, FAULTED = 4, FINAL = 8 };
enum { ANNOUNCE = 0, COMPARE = 1, FINISH = 2 };

struct Header { u64 words[HEADER_WORDS]; };

// Progress is in the host's memory. Two lists of all ranks' headers follow it, one for each entry of noted.
struct Progress {
    u64 waiting;   // the number of the collective that is under way, or 0
    u64 aborted;   // set by the host before it aborts the communicator
    u64 noted[2];  // whether there is a list for a failure that passes, and for one that lasts
};

// headers has one for each rank, and then the count of collectives.
extern "C" __global__ void watch(int phase, const Header own, u64* headers, int rank, int size, volatile u64* fault, volatile Progress* progress) {
    const int lane = threadIdx.x;
    if (phase == ANNOUNCE) {
        headers[rank * HEADER_WORDS + lane] = own.words[lane] | (lane == FLAGS && *fault ? FAULTED : 0);
        if (lane == 0) progress->waiting = ++headers[size * HEADER_WORDS];
    } else if (phase == FINISH) {
        if (lane == 0) {
            if (progress->aborted) *fault = 1;
            progress->waiting = 0;
        }
    } else {
        bool differs = false;
        u64 flags = 0;
        for (int other = lane; other < size; other += 32) {
            differs |= headers[other * HEADER_WORDS + DIGEST] != own.words[DIGEST];
            flags |= headers[other * HEADER_WORDS + FLAGS];
        }
        differs = __any_sync(~0u, differs);
        const bool binding = __any_sync(~0u, flags & (HAS_DATA | FINAL)), failed = __any_sync(~0u, flags & FAILED);
        if (!__any_sync(~0u, differs || flags & FAULTED)) return;
        *fault = 1;
        // Data that is queued behind unequal headers cannot be taken back.
        const int lasts = differs && (binding || !failed);
        if (__any_sync(~0u, progress->noted[lasts] != 0)) return;
        volatile u64* list = (volatile u64*)(progress + 1) + lasts * size * HEADER_WORDS;
        for (int word = lane; word < size * HEADER_WORDS; word += 32) list[word] = headers[word];
        __threadfence_system();
        __syncwarp();
        if (lane == 0) progress->noted[lasts] = 1;
    }
}
