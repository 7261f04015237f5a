"""Writes the values that the Go tests compare with PyTorch.

Run it from anywhere, with the packages of bench/requirements.txt. Each case in
CASES has a twin of the same name in golden_core_test.go.
"""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from golden import Cases, Shapes, draw, ints, write_cases

ROOT = Path(__file__).resolve().parent.parent


def mlp(activation: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda x, w1, b1, w2, b2: F.linear(activation(F.linear(x, w1, b1)), w2, b2)


def gelu_tanh(x: torch.Tensor) -> torch.Tensor:
    return F.gelu(x, approximate="tanh")


def two_consumers(x: torch.Tensor, w1: torch.Tensor, w2: torch.Tensor) -> torch.Tensor:
    h = F.gelu(F.linear(x, w1))
    return F.linear(h, w2) + h


def pooled_twice(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    h = F.relu(F.conv2d(x, w, padding=1))
    return F.max_pool2d(h, 2) + F.avg_pool2d(h, 2)


def digits(*tensors: torch.Tensor) -> torch.Tensor:
    x, w1, b1, w2, b2, w3, b3 = tensors
    x = F.max_pool2d(F.relu(F.conv2d(x, w1, b1, padding=1)), 2)
    x = F.max_pool2d(F.relu(F.conv2d(x, w2, b2, padding=1)), 2)
    return F.cross_entropy(F.silu(F.linear(x.flatten(1), w3, b3)) - 0.5, ints([2, 0]))


def self_attention(qkv: torch.Tensor) -> torch.Tensor:
    q, k, v = qkv.unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)


MEANS, VARIANCES = torch.tensor([[0.25, -0.5, 0], [1, 0.5, 2]]).double()
MLP: Shapes = [(2, 3, 5), (9, 5), (9,), (4, 9), (4,)]
IMAGE: Shapes = [(2, 3, 5, 6)]

CASES: Cases = {
    "add": ([(2, 1, 4), (3, 1)], lambda a, b: a + b),
    "sub": ([(4,), (3, 4)], lambda a, b: a - b),
    "mul": ([(2, 3), ()], lambda a, b: a * b),
    "div": ([(2, 3), (2, 1)], lambda a, b: a / (b * b + 1)),
    "square": ([(5,)], lambda a: a * a + a + a),
    "maximum": ([(3, 4), (4,)], lambda a, b: torch.maximum(a, b) - 2 * torch.minimum(a, b)),
    "where": ([(3, 4), (4,)], lambda a, b: torch.where(a < b, -a, b)),
    "exp log sqrt abs": ([(7,)], lambda x: (x.exp() + 1).log() * (x.abs() + 0.5).sqrt()),
    "tanh erf sigmoid": ([(7,)], lambda x: x.tanh() * x.erf() + x.sigmoid()),
    "relu": ([(9,)], F.relu),
    "gelu": ([(9,)], F.gelu),
    "gelu tanh": ([(9,)], gelu_tanh),
    "silu": ([(9,)], F.silu),
    "gate": ([(3, 7)], lambda x: x * x.sigmoid() - 0.5),
    "gate shift": ([(3, 7)], lambda x: x * x.sigmoid() - 2),
    "views": ([(2, 3, 4)], lambda x: x.permute(2, 0, 1).reshape(4, 6)[1:4, 1::2].T.unsqueeze(1).expand(3, 2, 3)),
    "overlapping slices": ([(6, 2)], lambda x: x[:4] * x[2:] + x[1:5]),
    "sum": ([(2, 3, 4)], lambda x: x.sum()),
    "sum apart": ([(2, 3, 4)], lambda x: x.sum((0, 2))),
    "mean": ([(2, 3, 4)], lambda x: x.mean(1)),
    "max": ([(2, 3, 4)], lambda x: x.amax((1, 2))),
    "min": ([(2, 3, 4)], lambda x: x.amin(0)),
    "softmax": ([(3, 5)], lambda x: x.softmax(-1)),
    "log softmax": ([(3, 5, 2)], lambda x: x.log_softmax(0)),
    "cross entropy": ([(4, 5)], lambda x: F.cross_entropy(x, ints([1, -100, 4, 1]))),
    "cross entropy 3d": ([(2, 4, 3)], lambda x: F.cross_entropy(x, ints([[0, 3, 1], [2, 2, 0]]))),
    "gather": ([(5, 3)], lambda x: x[ints([[4, 0], [4, 2]])]),
    "gather wrap": ([(2, 4, 3)], lambda x: x[:, ints([-1, 3, 0])]),
    "gather match outer": ([(2, 4)], lambda x: x.gather(1, ints([[2, 2, 1], [0, 3, 0]]))),
    "matmul": ([(3, 4), (4, 5)], torch.matmul),
    "matmul transposed": ([(4, 3), (5, 4)], lambda a, b: a.T @ b.T),
    "matmul shared b": ([(2, 3, 4), (4, 5)], torch.matmul),
    "matmul shared a": ([(3, 4), (2, 4, 5)], torch.matmul),
    "matmul broadcast": ([(2, 1, 3, 4), (3, 4, 2)], torch.matmul),
    "matmul vector left": ([(4,), (2, 4, 3)], torch.matmul),
    "matmul vector right": ([(2, 3, 4), (4,)], torch.matmul),
    "matmul dot": ([(6,), (6,)], torch.matmul),
    "matmul itself": ([(4, 4)], lambda a: a @ a.T @ a),
    "matmul epilogue": ([(3, 4), (4, 5), (5,), (3, 1)], lambda a, b, c, r: F.silu(0.5 * (a @ b) + c + r)),
    "matmul accumulate": ([(3, 4), (4, 5), (3, 5)], lambda a, b, c: c.exp() + F.relu(a @ b)),
    "matmul overwrite": ([(3, 4), (4, 5)], torch.matmul),
    "matmul list": ([(2, 3), (3, 4), (2, 5), (5, 4)], lambda a, b, c, d: a @ b + c @ d),
    "linear vector": ([(5,), (4, 5), (4,)], lambda x, w, b: F.relu(F.linear(x, w, b))),
    "mlp relu": (MLP, mlp(F.relu)),
    "mlp gelu": (MLP, mlp(F.gelu)),
    "mlp gelu tanh": (MLP, mlp(gelu_tanh)),
    "mlp two consumers": ([(3, 5), (4, 5), (4, 4)], two_consumers),
    "conv": ([*IMAGE, (4, 3, 3, 3), (4,)], lambda x, w, b: F.relu(F.conv2d(x, w, b, padding=1))),
    "conv strided": (
        [(1, 4, 7, 6), (6, 2, 3, 2), (6,)],
        lambda x, w, b: F.gelu(F.conv2d(F.pad(x, (0, 1, 2, 1)), w, b, stride=(2, 1), dilation=(1, 2), groups=2)),
    ),
    "conv depthwise residual": ([*IMAGE, (3, 1, 3, 3)], lambda x, w: F.relu(F.conv2d(x, w, padding=1, groups=3) + x)),
    "conv 1d": ([(2, 3, 7), (4, 3, 3), (4,), (4, 1)], lambda x, w, b, r: F.conv1d(x, w, b, stride=2, padding=1) + r),
    "conv transposed": (
        [(2, 4, 3, 3), (4, 3, 3, 2), (6,)],
        lambda x, w, b: F.relu(F.conv_transpose2d(x, w, b, stride=2, padding=(1, 0), output_padding=1, groups=2)),
    ),
    "conv transposed 1d": ([(1, 2, 4), (2, 3, 3)], lambda x, w: F.conv_transpose1d(x, w, dilation=2, output_padding=1)),
    "max pool": (IMAGE, lambda x: F.max_pool2d(x, (3, 2), 2, 1, ceil_mode=True)),
    "avg pool": (IMAGE, lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True)),
    "avg pool without padding": (IMAGE, lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)),
    "pooled twice": ([(1, 2, 4, 4), (3, 2, 3, 3)], pooled_twice),
    "digits": ([(2, 1, 8, 8), (3, 1, 3, 3), (3,), (4, 3, 3, 3), (4,), (3, 16), (3,)], digits),
    "batch norm": ([*IMAGE, (3,), (3,)], lambda x, w, b: F.batch_norm(x, MEANS, VARIANCES, w, b, eps=1e-3)),
    "batch norm training": ([*IMAGE, (3,), (3,)], lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True, eps=1e-3)),
    "batch norm of rows": ([(7, 4)], lambda x: F.batch_norm(x, None, None, training=True, eps=1e-3)),
    "layer norm": ([(2, 3, 9), (9,), (9,)], lambda x, w, b: F.layer_norm(x, (9,), w, b, 1e-3)),
    "layer norm bare": ([(4, 8)], lambda x: F.layer_norm(x, (8,), eps=1e-3) + x),
    "rms norm": ([(5, 8), (8,)], lambda x, w: F.rms_norm(x, (8,), w, 1e-3)),
    "attention": ([(2, 2, 3, 8), (2, 2, 5, 8), (2, 2, 5, 4)], F.scaled_dot_product_attention),
    "attention causal grouped": (
        [(1, 4, 5, 8), (1, 2, 5, 8), (1, 2, 5, 8)],
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.75, enable_gqa=True),
    ),
    "attention masked": (
        [(2, 1, 3, 8), (2, 1, 4, 8)],
        lambda q, kv: F.scaled_dot_product_attention(q, kv, kv, ints([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 1, 0]]).bool()),
    ),
    "self attention": ([(2, 5, 48)], self_attention),
    "scatter add": ([(2, 4, 3), (2, 3, 3)], lambda x, u: x.index_add(1, ints([3, 0, 3]), u)),
    "concat": ([(2, 3, 2), (2, 1, 2)], lambda a, b: torch.cat([a, b, a], 1)),
}


def write_optimizers() -> None:
    """Takes six steps on two parameters, of which the second has no gradient in the third."""
    tensors = {"a": draw((3, 4)), "b": draw((5,)), "gradients": draw((6, 17))}
    optimizers: dict[str, Callable[..., torch.optim.Optimizer]] = {
        "sgd": lambda p: torch.optim.SGD(p, lr=0.1),
        "momentum": lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9, weight_decay=0.05),
        "adamw": lambda p: torch.optim.AdamW(p, lr=0.1),
    }
    for name, make in optimizers.items():
        a, b = (tensors[key].clone().requires_grad_() for key in "ab")
        optimizer = make([a, b])
        for step, gradient in enumerate(tensors["gradients"]):
            a.grad = gradient[:12].reshape(3, 4).clone()
            b.grad = None if step == 2 else gradient[12:].clone()
            optimizer.step()
        tensors |= {f"{name}/a": a.detach(), f"{name}/b": b.detach()}
    save_file(tensors, ROOT / "nn/testdata/optimizers.safetensors")


def write_every_type() -> None:
    names = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 float8_e4m3fn"
    tensors = {name: torch.tensor([[0, 1, 2], [3, 4, 96]]).to(getattr(torch, name)) for name in names.split()}
    tensors |= {"empty": torch.zeros(0, 3), "scalar": torch.tensor(2.5)}
    path = ROOT / "safetensors/testdata/pytorch.safetensors"
    save_file(tensors, path, metadata={"format": "pt"})


if __name__ == "__main__":
    write_cases("core", CASES)
    write_optimizers()
    write_every_type()
