// What gather_sort.cu sorts, and the gradients read.

typedef KEY Key;

struct alignas(2 * sizeof(Key)) Entry { Key key, origin; };
