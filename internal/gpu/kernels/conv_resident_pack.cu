// Packs a filter of a half type as [group][tile of channels][step][8 columns of the product][pair of a lane's terms].
// Each of those is a matrix of 8 columns by 4 lanes by 2 terms. The columns are ordered so that a lane's sums are 8 adjacent channels.

#include "conv_resident.cuh"

KERNEL(256) conv_resident_pack(u16* to, const u16* from, Terms terms, Divisor eights, Divisor steps, Divisor tiles,
                               u32 outputs, Vec<u32, 4> strides) {
    const u32 at = blockIdx.x * 256 + threadIdx.x;
    u32 group = blockIdx.x;
    const u32 eight = eights.split(group), step = steps.split(group), tile = tiles.split(group);
    const u32 pair = at / 64 % 4, column = at / 8 % 8, lane = at / 2 % 4;
    const u32 output = tile * eights.value * 8 + eight / 4 * 32 + column / 2 * 8 + eight % 4 * 2 + column % 2;
    const Term term = terms.of_lane(step, lane, 2 * pair + at % 2);
    const u32 source = (group * outputs + output) * strides[0] + term.channel * strides[1] + term.y * strides[2] + term.x * strides[3];
    to[at] = term.exists && output < outputs ? from[source] : 0;
}
