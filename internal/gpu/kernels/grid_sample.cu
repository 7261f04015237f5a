// Interpolation at given points, and its two gradients; see op.GridSample.

#include "gather_entry.cuh"
#include "index.cuh"
#include "pad.cuh"

constexpr int TAP_BITS = TAPS / 2, CORNERS = 1 << TAP_BITS * AXES, UNROLLED = CORNERS <= 16 ? CORNERS : 1;

struct Shape {
    Extent points, pixels, channels, lanes;
    i64 in[6], n, mode, align_corners, channels_last;

    // offset places an element of X or Y, which has so many positions.
    INLINE i64 offset(const Extent& positions, i64 image, i64 channel, i64 position) const {
        return image * channels.size * positions.size + channel * channel_step(positions) + position * position_step();
    }
    INLINE i64 channel_step(const Extent& positions) const { return channels_last ? 1 : positions.size; }
    INLINE i64 position_step() const { return channels_last ? channels.size : 1; }

    // place gives the thread an image, a position and its first channel. The next ones lie lanes apart.
    INLINE bool place(const Extent& positions, i64& image, i64& position, i64& lane) const {
        image = thread_index();
        if (channels_last) lane = lanes.split(image), position = positions.split(image);
        else position = positions.split(image), lane = lanes.split(image);
        return image < n;
    }
};

struct Tap {
    i64 at;
    T weight, slope;
};

// These keep the compiler from fusing a product into a sum, which would round a point otherwise than the CPU does.
INLINE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
INLINE double rounded_product(double a, double b) { return __dmul_rn(a, b); }

// find_taps is op.GridTaps.
INLINE void find_taps(const Shape& s, T coordinate, i64 size, Tap* taps) {
    T last = size - 1, low = s.align_corners ? 0 : -0.5, width = s.align_corners ? last : T(size);
    T at = rounded_product(coordinate + 1, width / 2) + low, slope = width / 2;
    if (s.mode == PAD_REFLECT && width > 0 && !(at >= low && at <= low + width)) {
        at -= low;
        if (at < 0) at = -at, slope = -slope;
        at = fmod(at, 2 * width);
        if (at >= width) at = 2 * width - at, slope = -slope;
        at += low;
    }
    bool moves = s.mode != PAD_CONSTANT && TAPS < 4;
    T least = moves ? 0 : -3, most = moves ? last : last + 3;
    if (at <= least) at = least, slope = 0;
    else if (at >= most) at = most, slope = 0;
    else if (at != at) {
#pragma unroll
        for (int i = 0; i < TAPS; i++) taps[i] = {0, at, at};
        return;
    }
    i64 first = floor(at);
    T t = at - floor(at), u = 1 - t;
    if constexpr (TAPS == 1) {
        taps[0] = {i64(rint(at)), 1, 0};
    } else if constexpr (TAPS == 2) {
        taps[0] = {first, u, -slope};
        taps[1] = {first + 1, t, slope};
    } else {
        constexpr T a = -0.75;
        taps[0] = {first - 1, a * t * u * u, slope * a * u * (u - 2 * t)};
        taps[1] = {first, u * (1 + t - (a + 2) * t * t), slope * t * (3 * (a + 2) * t - 2 * (a + 3))};
        taps[2] = {first + 1, t * (1 + u - (a + 2) * u * u), -slope * u * (3 * (a + 2) * u - 2 * (a + 3))};
        taps[3] = {first + 2, a * u * t * t, -slope * a * t * (t - 2 * u)};
    }
#pragma unroll
    for (int i = 0; i < TAPS; i++) {
        i64 position = taps[i].at;
        if (within(position, size)) continue;
        if (s.mode == PAD_CONSTANT || TAPS < 4) {
            taps[i] = {};
        } else if (s.mode == PAD_REPLICATE || s.align_corners) {
            taps[i].at = move_inside(position, size, s.mode);
        } else {
            position = move_inside(position, 2 * size, PAD_CIRCULAR);
            taps[i].at = min(position, 2 * size - 1 - position);
        }
    }
}

// A Point has the taps of each of its coordinates, with their positions counted in pixels.
struct Point {
    Tap taps[AXES][TAPS];

    INLINE Point(const Shape& s, const T* coordinates) {
        i64 stride = 1;
#pragma unroll
        for (int i = 0; i < AXES; i++) {
            find_taps(s, coordinates[i], s.in[AXES - 1 - i], taps[i]);
#pragma unroll
            for (int t = 0; t < TAPS; t++) taps[i][t].at *= stride;
            stride *= s.in[AXES - 1 - i];
        }
    }

    INLINE const Tap& tap(int corner, int i) const { return taps[i][corner >> TAP_BITS * i & (TAPS - 1)]; }

    INLINE i64 pixel(int corner) const {
        i64 sum = 0;
#pragma unroll
        for (int i = 0; i < AXES; i++) sum += tap(corner, i).at;
        return sum;
    }

    // weight is that of a corner or, if derived names a coordinate, its derivative by that.
    INLINE T weight(int corner, int derived = -1) const {
        T product = 1;
#pragma unroll
        for (int i = 0; i < AXES; i++) product *= i == derived ? tap(corner, i).slope : tap(corner, i).weight;
        return product;
    }
};

KERNEL(256) grid_sample(const T* __restrict__ x, const T* __restrict__ points, T* y, Shape s) {
    i64 image, position, lane;
    if (!s.place(s.points, image, position, lane)) return;
    Point p(s, points + (image * s.points.size + position) * AXES);
#pragma unroll 2
    for (i64 channel = lane; channel < s.channels.size; channel += s.lanes.size) {
        const T* plane = x + s.offset(s.pixels, image, channel, 0);
        T sum = 0;
#pragma unroll UNROLLED
        for (int corner = 0; corner < CORNERS; corner++) {
            T weight = p.weight(corner), value = plane[p.pixel(corner) * s.position_step()];
            sum += weight != 0 ? weight * value : 0;
        }
        y[s.offset(s.points, image, channel, position)] = sum;
    }
}

KERNEL(256) grid_point_grad(const T* __restrict__ x, const T* __restrict__ points, const T* __restrict__ dy, T* grad, Shape s) {
    i64 point = thread_index(), image = point, position = s.points.split(image);
    if (image >= s.n) return;
    Point p(s, points + point * AXES);
    dy += s.offset(s.points, image, 0, position);
    T sums[AXES] = {};
#pragma unroll 1
    for (int corner = 0; corner < CORNERS; corner++) {
        const T* pixel = x + s.offset(s.pixels, image, 0, p.pixel(corner));
        T dot = 0;
        for (i64 c = 0; c < s.channels.size; c++) dot += pixel[c * s.channel_step(s.pixels)] * dy[c * s.channel_step(s.points)];
#pragma unroll
        for (int i = 0; i < AXES; i++) {
            T slope = p.weight(corner, i);
            if (slope != 0) sums[i] += slope * dot;
        }
    }
#pragma unroll
    for (int i = 0; i < AXES; i++) grad[point * AXES + i] = sums[i];
}

// grid_corners lists each point's corners. One of weight 0 gets the position after the last pixel.
KERNEL(256) grid_corners(const T* __restrict__ points, i64* pixels, T* weights, Shape s) {
    i64 point = thread_index();
    if (point >= s.n * s.points.size) return;
    Point p(s, points + point * AXES);
#pragma unroll UNROLLED
    for (int corner = 0; corner < CORNERS; corner++) {
        T weight = p.weight(corner);
        weights[point * CORNERS + corner] = weight;
        pixels[point * CORNERS + corner] = weight != 0 ? p.pixel(corner) : s.pixels.size;
    }
}

// grid_input_grad adds up, for each pixel, the sorted corners that read it.
KERNEL(256) grid_input_grad(T* dx, const T* __restrict__ dy, const T* __restrict__ weights, const Entry* __restrict__ entries,
                            const Key* __restrict__ starts, Shape s) {
    i64 image, pixel, lane;
    if (!s.place(s.pixels, image, pixel, lane)) return;
    starts += image * (s.pixels.size + 1) + pixel;
    for (i64 channel = lane; channel < s.channels.size; channel += s.lanes.size) {
        T sum = 0;
        for (Key e = starts[0]; e < starts[1]; e++) {
            i64 origin = entries[e].origin;
            sum += weights[origin] * dy[s.offset(s.points, image, channel, origin / CORNERS - image * s.points.size)];
        }
        dx[s.offset(s.pixels, image, channel, pixel)] = sum;
    }
}
