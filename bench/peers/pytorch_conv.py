"""PyTorch's convolutions, channels-last: oneDNN on the CPU, and cuDNN on a GPU."""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional

from peers import Problem, Setting, output_side
from peers.pytorch import configure, rotate, trial, uniform, versions, weight_bound
from timing import Trial

__all__ = ["configure", "versions"]  # for the worker


def images(setting: Setting, p: Problem, channels: int, side: int) -> torch.Tensor:
    return uniform(setting, p["type"], p["n"], channels, side, side).contiguous(memory_format=torch.channels_last)


def operands(setting: Setting, p: Problem, transposed: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    outer, inner = (p["in"], p["out"]) if transposed else (p["out"], p["in"])
    bound = weight_bound(p["in"] // p["groups"] * p["filter"] ** 2)
    w = uniform(setting, p["type"], outer, inner // p["groups"], p["filter"], p["filter"], bound=bound)
    return images(setting, p, p["in"], p["size"]), w.contiguous(memory_format=torch.channels_last)


def convolution(setting: Setting, p: Problem) -> Trial:
    return rotate(setting, p, lambda: partial(functional.conv2d, *operands(setting, p), None, p["stride"], p["padding"], 1, p["groups"]))


def packed_convolution(setting: Setting, p: Problem) -> Trial:
    """oneDNN with a reordered filter, which is what freezing a compiled model gives."""
    x, w = operands(setting, p)
    stride, padding, groups = [p["stride"]] * 2, [p["padding"]] * 2, p["groups"]
    w = torch.ops.mkldnn._reorder_convolution_weight(w, padding, stride, [1, 1], groups, list(x.shape))
    convolve = torch.ops.mkldnn._convolution_pointwise.default
    return trial(setting, lambda _: convolve(x, w, None, padding, stride, [1, 1], groups, "none", [], ""))


def gradients(setting: Setting, p: Problem) -> Trial:
    def prepare() -> Callable[[], object]:
        dy = images(setting, p, p["out"], output_side(p))
        geometry = [p["stride"]] * 2, [p["padding"]] * 2, [1, 1], False, [0, 0], p["groups"]
        return partial(torch.ops.aten.convolution_backward, dy, *operands(setting, p), None, *geometry, [True, True, False])

    return rotate(setting, p, prepare)


def transposed_training(setting: Setting, p: Problem) -> Trial:
    def prepare() -> Callable[[], object]:
        x, w = (operand.requires_grad_() for operand in operands(setting, p, transposed=True))
        dy = images(setting, p, p["out"], (p["size"] - 1) * p["stride"] - 2 * p["padding"] + p["filter"])
        return lambda: torch.autograd.grad(functional.conv_transpose2d(x, w, None, p["stride"], p["padding"]), (x, w), dy)

    return rotate(setting, p, prepare)
