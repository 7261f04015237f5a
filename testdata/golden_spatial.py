"""Writes PyTorch's values for the operators that move and resample elements.

Each case has a twin of the same name in golden_spatial_test.go.
"""

import torch

from golden import Cases, write_cases


def split(x: torch.Tensor) -> torch.Tensor:
    a, _, c = x.split([2, 1, 2], 1)
    return a * c


CASES: Cases = {
    "split": ([(2, 5, 3)], split),
    "split evenly": ([(2, 5)], lambda x: torch.cat(x.split(2, -1)[::-1], 1)),
    "stack": ([(2, 3), (2, 3)], lambda a, b: torch.stack([a, b, a], -2)),
    "squeeze clone": ([(1, 3, 1, 2, 1)], lambda x: x.squeeze((0, 1, -1)).clone()),
    "flip": ([(2, 3, 4)], lambda x: x.flip(0, -1) * x.flip(1)),
}

if __name__ == "__main__":
    write_cases("spatial", CASES)
