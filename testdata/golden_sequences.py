"""Writes PyTorch's values for scans, sorts, Rotary, Einsum and the recurrent operators.

Each case has a twin of the same name in golden_sequences_test.go.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from golden import Cases, Shapes, ints, write_cases

LENGTHS = [2, 4, 1]


def joined(*results: Tensor) -> Tensor:
    return torch.cat([result.flatten() for result in results])


def exclusive_reverse_product(x: Tensor) -> Tensor:
    return F.pad(F.relu(x + 0.5).flip(1).cumprod(1), (1, -1), value=1).flip(1)


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b, rest = x.tensor_split([cos.shape[-1], 2 * cos.shape[-1]], -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos, rest], -1)


def rotary_interleaved(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    turned, rest = x.tensor_split([2 * cos.shape[-1]], -1)
    pairs = torch.view_as_complex(turned.unflatten(-1, (-1, 2)).contiguous())
    return torch.cat([torch.view_as_real(pairs * torch.complex(cos, sin)).flatten(-2), rest], -1)


def recurrent_shapes(gates: int, states: int) -> Shapes:
    rows = 2 * gates
    return [(4, 3, 3), (rows, 3), (rows, 2), (rows,), (rows,), *[(3, 2)] * states]


def builtin(kind: Callable[..., torch.nn.Module], packed_reverse: bool, x: Tensor, *rest: Tensor) -> Tensor:
    """Runs PyTorch's own layer. Its second direction is the only way to have it run in reverse."""
    layer = kind(3, 2, bidirectional=True, dtype=torch.float64)
    weights = dict(zip(layer.state_dict(), rest[:4] * 2, strict=True))
    first = tuple(state.expand(2, 3, 2) for state in rest[4:])
    given = pack_padded_sequence(x, ints(LENGTHS), enforce_sorted=False) if packed_reverse else x
    arguments = (given, first if len(first) == 2 else first[0])
    y, last = torch.func.functional_call(layer, weights, arguments, tie_weights=False)
    if packed_reverse:
        y = pad_packed_sequence(y)[0]
    direction = int(packed_reverse)
    return joined(y.chunk(2, -1)[direction], *[state[direction] for state in (last if len(first) == 2 else [last])])


def unroll(step: Callable[..., list[Tensor]], gates: Tensor, state: list[Tensor]) -> Tensor:
    outputs = []
    for t, now in enumerate(gates):
        live = (t < ints(LENGTHS))[:, None]
        state = [torch.where(live, new, old) for new, old in zip(step(now, *state), state, strict=True)]
        outputs.append(state[0] * live)
    return joined(torch.stack(outputs), *state)


def onnx_lstm(coupled: bool, x: Tensor, w: Tensor, u: Tensor, b: Tensor, ub: Tensor, *rest: Tensor) -> Tensor:
    hidden, cell, peepholes = rest
    pi, po, pf = peepholes.chunk(3)

    def gate(v: Tensor) -> Tensor:
        return (0.25 * v.clamp(-1.5, 1.5) + 0.4).clamp(0, 1)

    def step(now: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        i, o, f, g = (now + F.linear(h, u, ub)).chunk(4, 1)
        i = gate(i + pi * c)
        c = (1 - i if coupled else gate(f + pf * c)) * c + i * g.clamp(-1.5, 1.5).tanh()
        return [gate(o + po * c) * 1.25 * (0.5 * c).tanh(), c]

    return unroll(step, F.linear(x, w, b), [hidden, cell])


def onnx_gru(x: Tensor, w: Tensor, u: Tensor, b: Tensor, ub: Tensor, hidden: Tensor) -> Tensor:
    def step(now: Tensor, h: Tensor) -> list[Tensor]:
        z, r = (now[:, :4] + F.linear(h, u[:4], ub[:4])).sigmoid().chunk(2, 1)
        return [(1 - z) * F.silu(now[:, 4:] + F.linear(r * h, u[4:], ub[4:])) + z * h]

    return unroll(step, F.linear(x, w, b), [hidden])


def multiplied_already(x: Tensor, u: Tensor, b: Tensor) -> Tensor:
    h = torch.zeros(3, 2, dtype=torch.float64)
    for now in x:
        h = F.relu(now + b + F.linear(h, u))
    return h


EQUATIONS: dict[str, Shapes] = {
    "bhqd,bkhd->bhqk": [(2, 3, 2, 4), (2, 5, 3, 4)],
    "...ij, ...jk": [(2, 1, 2, 3), (3, 3, 2)],
    "i...i": [(3, 2, 3)],
    "iji->ji": [(3, 2, 3)],
    "ba,Ac": [(2, 3), (2, 2)],
    "ij,jk->ik": [(2, 1), (3, 4)],
    "ab,cd,bc,d,e->da": [(2, 3), (4, 2), (3, 4), (2,), (3,)],
    "bi,oij,bj->bo": [(2, 3), (2, 3, 4), (2, 4)],
    "...i,,i->": [(2, 3), (), (3,)],
}

CASES: Cases = {
    "cumsum": ([(2, 5, 3)], lambda x: x.cumsum(1)),
    "cumsum exclusive reverse": ([(3, 4)], lambda x: x.flip(1).cumsum(1).flip(1) - x),
    "cumprod": ([(4, 3)], lambda x: x.cumprod(0)),
    "cumprod exclusive reverse": ([(4, 5)], exclusive_reverse_product),
    "sort": ([(5, 3)], lambda x: x.sort(0).values),
    "sort descending": ([(2, 6)], lambda x: x.sort(descending=True).values),
    "topk": ([(2, 7, 2)], lambda x: x.topk(3, 1).values),
    "topk smallest": ([(3, 6)], lambda x: x.topk(2, largest=False).values),
    "rotary": ([(2, 3, 2, 8), (3, 4), (3, 4)], lambda x, cos, sin: rotary(x.transpose(1, 2), cos, sin)),
    "rotary partial": ([(2, 3, 7), (2, 1, 2), (2, 1, 2)], rotary),
    "rotary interleaved": ([(2, 3, 7), (3, 3), (3, 3)], rotary_interleaved),
    "lstm": (recurrent_shapes(4, 2), partial(builtin, torch.nn.LSTM, False)),
    "lstm lengths reverse": (recurrent_shapes(4, 2), partial(builtin, torch.nn.LSTM, True)),
    "gru": (recurrent_shapes(3, 1), partial(builtin, torch.nn.GRU, False)),
    "gru lengths reverse": (recurrent_shapes(3, 1), partial(builtin, torch.nn.GRU, True)),
    "rnn lengths reverse": (recurrent_shapes(1, 1), partial(builtin, torch.nn.RNN, True)),
    "lstm peepholes": ([*recurrent_shapes(4, 2), (6,)], partial(onnx_lstm, False)),
    "lstm coupled": ([*recurrent_shapes(4, 2), (6,)], partial(onnx_lstm, True)),
    "gru reset first": (recurrent_shapes(3, 1), onnx_gru),
    "rnn multiplied already": ([(4, 3, 2), (2, 2), (2,)], multiplied_already),
}
CASES |= {f"einsum {text}": (shapes, partial(torch.einsum, text)) for text, shapes in EQUATIONS.items()}

if __name__ == "__main__":
    write_cases("sequences", CASES)
