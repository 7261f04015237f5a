"""Writes PyTorch's values for the losses, and for the options of products, convolutions and attention.

Each case has a twin of the same name in golden_products_test.go.
"""

import torch
import torch.nn.functional as F

from golden import Cases, ints, write_cases

LABELS = ints([1, -100, 4, 1])
WEIGHTS = torch.tensor([0.5, 2, 1, 0, 3]).double()


def unit(x: torch.Tensor) -> torch.Tensor:
    """Maps the inputs, which lie between -1 and 1, to probabilities."""
    return 0.375 * x + 0.5


def biased(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    """Attends with a bias, a mask of keys, and the causal rule with an offset of 1."""
    shown = ints([[1, 1, 1, 0], [0, 1, 1, 1]]).bool()[:, None, None] & torch.ones(3, 4).tril(1).bool()
    return F.scaled_dot_product_attention(q, k, v, bias.masked_fill(~shown, -torch.inf), enable_gqa=True)


def self_attention(qkv: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    q, k, v = qkv.unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(q, k, v, bias.expand(2, 2, 3, 3)).transpose(1, 2).flatten(2)


CASES: Cases = {
    "attention bias": ([(2, 2, 3, 8), (2, 1, 4, 8), (2, 1, 4, 8), (2, 3, 4)], biased),
    "self attention bias of keys": ([(2, 3, 48), (3,)], self_attention),
    "mse": ([(2, 3), (2, 3)], F.mse_loss),
    "mse sum": ([(5,), (5,)], lambda x, y: F.mse_loss(x, y, reduction="sum")),
    "mse unreduced": ([(2, 3), (2, 3)], lambda x, y: F.mse_loss(x, y, reduction="none")),
    "bce": ([(2, 3), (2, 3)], lambda x, y: F.binary_cross_entropy(unit(x), unit(y))),
    "bce logits": ([(2, 3), (2, 3)], lambda x, y: F.binary_cross_entropy_with_logits(4 * x, unit(y))),
    "bce logits weighted": (
        [(2, 5), (2, 5)],
        lambda x, y: F.binary_cross_entropy_with_logits(4 * x, unit(y), pos_weight=WEIGHTS, reduction="none"),
    ),
    "bce logits learned weight": (
        [(2, 3), (2, 3), (3,)],
        lambda x, y, w: -(w.exp() * unit(y) * F.logsigmoid(x) + (1 - unit(y)) * F.logsigmoid(-x)).sum(),
    ),
    "cross entropy smoothed": ([(4, 5)], lambda x: F.cross_entropy(x, LABELS, label_smoothing=0.1)),
    "cross entropy weighted": ([(4, 5)], lambda x: F.cross_entropy(x, LABELS, WEIGHTS)),
    "cross entropy smoothed weighted": ([(4, 5)], lambda x: F.cross_entropy(x, LABELS, WEIGHTS, label_smoothing=0.25)),
    "cross entropy sum": ([(4, 5)], lambda x: F.cross_entropy(x, LABELS, reduction="sum")),
    "cross entropy unreduced": (
        [(2, 5, 2)],
        lambda x: F.cross_entropy(x, ints([[3, -100], [4, 1]]), WEIGHTS, reduction="none", label_smoothing=0.25),
    ),
    "conv accumulate": (
        [(1, 2, 3, 4), (3, 2, 3, 3), (3,), (1, 3, 3, 4)],
        lambda x, w, b, c: c.exp() + F.relu(F.conv2d(x, w, b, padding=1)),
    ),
    "conv transposed 1d overwrite": ([(2, 2, 3), (2, 3, 2)], lambda x, w: F.silu(F.conv_transpose1d(x, w, stride=2))),
    "matmul list accumulate": ([(2, 3), (3, 4), (2, 5), (5, 4), (2, 4)], lambda a, b, c, d, e: e.exp() + a @ b + c @ d),
    "matmul list accumulate each": (
        [(2, 3), (3, 4), (2, 4)],
        lambda a, b, c: (c.exp() + a @ b) * (c.tanh() + a @ b.exp()),
    ),
}

if __name__ == "__main__":
    write_cases("products", CASES)
