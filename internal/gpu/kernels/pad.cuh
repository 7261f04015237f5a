// What lies beyond the ends of an axis.

enum PadMode { PAD_CONSTANT, PAD_REFLECT, PAD_REPLICATE, PAD_CIRCULAR };

// move_inside returns the position that stands for one outside an axis, or -1 for the constant.
__noinline__ i64 move_inside(i64 at, i64 size, int mode) {
    if (mode == PAD_CONSTANT) return -1;
    if (mode == PAD_REPLICATE) return at < 0 ? 0 : size - 1;
    if (mode == PAD_CIRCULAR) return (at % size + size) % size;
    i64 period = max(2 * (size - 1), 1ll);
    at = max(at, -at) % period;
    return min(at, period - at);
}
