"""Writes PyTorch's values for the operators that move and resample elements.

Each case has a twin of the same name in golden_spatial_test.go.
"""

import torch
import torch.nn.functional as F

from golden import Cases, ints, write_cases


def split(x: torch.Tensor) -> torch.Tensor:
    a, _, c = x.split([2, 1, 2], 1)
    return a * c


IMAGE, VOLUME = (1, 2, 3, 4), (1, 2, 3, 3, 4)
PLACES = ints([3, 0, 1, 1, 2, 0, 3, 2, 1, 0, 0, 0]).view(2, 3, 2)

CASES: Cases = {
    "split": ([(2, 5, 3)], split),
    "split evenly": ([(2, 5)], lambda x: torch.cat(x.split(2, -1)[::-1], 1)),
    "stack": ([(2, 3), (2, 3)], lambda a, b: torch.stack([a, b, a], -2)),
    "squeeze clone": ([(1, 3, 1, 2, 1)], lambda x: x.squeeze((0, 1, -1)).clone()),
    "flip": ([(2, 3, 4)], lambda x: x.flip(0, -1) * x.flip(1)),
    "pad constant": ([(2, 3, 4)], lambda x: F.pad(x, (2, -1, 0, 1), value=0.5)),
    "pad with": ([(2, 3), (1,)], lambda x, v: F.pad(x - v, (1, 2, -1, 1)) + v),
    "pad reflect": ([IMAGE], lambda x: F.pad(x, (3, -1, 1, 2), "reflect")),
    "pad replicate": ([VOLUME], lambda x: F.pad(x, (0, 3, -1, 1, 1, 0), "replicate")),
    "pad circular": ([IMAGE], lambda x: F.pad(x, (2, -1, 1, 2), "circular")),
    "resize nearest": ([IMAGE], lambda x: F.interpolate(x, (7, 3))),
    "resize exact": ([(1, 2, 7)], lambda x: F.interpolate(x, scale_factor=1.7, mode="nearest-exact")),
    "resize bilinear": ([IMAGE], lambda x: F.interpolate(x, scale_factor=(2, 1.3), mode="bilinear")),
    "resize trilinear": ([VOLUME], lambda x: F.interpolate(x, (4, 2, 5), mode="trilinear", align_corners=True)),
    "resize bicubic": ([IMAGE], lambda x: F.interpolate(x, 5, mode="bicubic")),
    "resize antialias": ([(1, 1, 9, 11)], lambda x: F.interpolate(x, (3, 4), mode="bicubic", antialias=True)),
    "resize area": ([(1, 2, 3, 7)], lambda x: F.interpolate(x, (4, 3), mode="area")),
    "grid bilinear": ([IMAGE, (1, 3, 4, 2)], lambda x, g: F.grid_sample(x, 2 * g, "bilinear", "zeros", False)),
    "grid border": ([VOLUME, (1, 2, 2, 3, 3)], lambda x, g: F.grid_sample(x, 2 * g, "bilinear", "border", True)),
    "grid bicubic": ([IMAGE, (1, 3, 4, 2)], lambda x, g: F.grid_sample(x, 2 * g, "bicubic", "reflection", False)),
    "grid nearest": ([IMAGE, (1, 3, 4, 2)], lambda x, g: F.grid_sample(x, 2 * g, "nearest", "reflection", True)),
    "gather elements": ([(4, 4, 2)], lambda x: x.gather(0, PLACES)),
    "scatter": ([(3, 4), (3, 3)], lambda x, u: x.scatter(1, ints([[3, 0], [1, 2]]), u[:2, :2])),
    "scatter rows": ([(4, 3), (3, 3)], lambda x, u: x.scatter_add(0, ints([[3], [0], [3]]).expand(3, 3), u)),
    "scatter sum": ([(4, 3, 2), (2, 3, 2)], lambda x, u: x.scatter_reduce(0, PLACES, u, "sum", include_self=False)),
    "scatter prod": ([(4, 3, 2), (2, 3, 2)], lambda x, u: x.scatter_reduce(0, PLACES, u, "prod", include_self=True)),
    "scatter amax": ([(4, 3, 2), (2, 3, 2)], lambda x, u: x.scatter_reduce(0, PLACES, u, "amax", include_self=True)),
    "scatter amin": ([(4, 3, 2), (2, 3, 2)], lambda x, u: x.scatter_reduce(0, PLACES, u, "amin", include_self=False)),
    "scatter mean": ([(4, 3, 2), (2, 3, 2)], lambda x, u: x.scatter_reduce(0, PLACES, u, "mean", include_self=True)),
    "conv3d": ([(2, 4, 4, 3, 3), (2, 2, 2, 2, 3), (2,)], lambda x, w, b: F.conv3d(x, w, b, (2, 1, 1), 1, (2, 1, 1), 2)),
    "conv3d residual": ([VOLUME, (3, 2, 2, 1, 2), (3, 2, 1, 1)], lambda x, w, r: F.silu(F.conv3d(x, w) + r)),
    "conv transpose3d": ([(2, 2, 2, 2, 2), (2, 2, 3, 2, 1), (4,)], lambda x, w, b: F.conv_transpose3d(x, w, b, (2, 1, 2), (1, 0, 0), (1, 0, 1), 2)),
    "max pool3d": ([VOLUME], lambda x: F.max_pool3d(x, 2, ceil_mode=True)),
    "avg pool3d": ([VOLUME], lambda x: F.avg_pool3d(x, (3, 2, 2), (1, 1, 2), 1, count_include_pad=False)),
    "group norm": ([(2, 6, 2, 3), (6,), (6,)], lambda x, w, b: F.group_norm(x, 2, w, b)),
    "instance norm": ([(2, 3, 5)], lambda x: F.group_norm(x, 3)),
    "squeeze excite": (
        [(2, 4, 2, 3), (3, 4), (3,), (4, 3), (4,)],
        lambda x, a, b, c, d: x * F.linear(F.silu(F.linear(x.mean((2, 3)), a, b)), c, d).sigmoid()[..., None, None],
    ),
    "squeeze excite hard": (
        [(2, 8, 1, 2), (3, 8), (8, 3)],
        lambda x, a, c: x * (2 * F.linear(F.linear(x.mean((2, 3)), a).relu(), c) + 0.5).clamp(0, 1)[..., None, None],
    ),
}

if __name__ == "__main__":
    write_cases("spatial", CASES)
