"""Stores PyTorch's results and gradients for the cases of one family of operators."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

Shapes = list[tuple[int, ...]]
# By name, the shapes of the inputs and the function. Each case has a twin of the same name in the root package's tests.
Cases = dict[str, tuple[Shapes, Callable[..., torch.Tensor]]]


def ints(values: Any) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int64)


def draw(shape: tuple[int, ...]) -> torch.Tensor:
    """Returns float64 values that float32 holds exactly."""
    return (2 * torch.rand(shape) - 1).double()


def write_cases(family: str, cases: Cases) -> None:
    torch.manual_seed(0)
    tensors: dict[str, torch.Tensor] = {}
    for name, (shapes, operator) in cases.items():
        inputs = [draw(shape).requires_grad_() for shape in shapes]
        y = operator(*inputs)
        dy = draw(y.shape)
        y.backward(dy)
        tensors |= {f"{name}/y": y, f"{name}/dy": dy.float()}
        for i, x in enumerate(inputs):
            tensors |= {f"{name}/x{i}": x.float(), f"{name}/dx{i}": x.grad}
    path = Path(__file__).with_name(f"golden_{family}.safetensors")
    save_file({name: t.detach().contiguous().clone() for name, t in tensors.items()}, path)
