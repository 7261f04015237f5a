"""PyTorch's attention, and a step of a small transformer."""

import contextlib

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from peers import Problem, Setting
from peers.pytorch import compile_if, configure, graph_if, training_trial, trial, uniform, versions
from timing import Trial

__all__ = ["configure", "versions"]  # for the worker


def attention(setting: Setting, p: Problem, backend: str = "") -> Trial:
    def heads() -> torch.Tensor:
        return uniform(setting, p["type"], p["batch"], p["heads"], p["tokens"], p["dim"])

    sets = [([heads().requires_grad_() for _ in "qkv"], heads()) for _ in range(max(p["copies"], 1))]

    def step() -> object:
        with sdpa_kernel(getattr(SDPBackend, backend)) if backend else contextlib.nullcontext():
            return [torch.autograd.grad(functional.scaled_dot_product_attention(*qkv, is_causal=True), qkv, dy) for qkv, dy in sets]

    replay = graph_if(p["copies"] > 0, step)
    result = trial(setting, lambda _: replay())
    result.repeats = len(sets)
    return result


def training(setting: Setting, p: Problem, compiled: bool = False) -> Trial:
    """The weights are float32, and everything between them and the loss has the problem's type, as on tenon's side."""
    width, heads, dtype, nn = p["width"], p["heads"], getattr(torch, p["type"]), torch.nn
    sizes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
    blocks = [nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width), *(nn.Linear(*s) for s in sizes)]) for _ in range(p["layers"])]
    tokens, places = nn.Embedding(p["vocabulary"], width), nn.Embedding(p["tokens"], width)
    last, head = nn.LayerNorm(width), nn.Linear(width, p["vocabulary"])
    model = nn.ModuleList([*blocks, tokens, places, last, head]).to(setting.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True, capturable=True)
    text, targets = torch.randint(p["vocabulary"], (2, p["batch"], p["tokens"]), device=setting.device)

    def linear(layer: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, layer.weight.to(dtype), layer.bias.to(dtype))

    def norm(layer: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, (width,), layer.weight.to(dtype), layer.bias.to(dtype))

    def forward() -> torch.Tensor:
        x = (tokens(text) + places.weight).to(dtype)
        for first, second, qkv, mix, up, down in blocks:
            q, k, v = (t.unflatten(-1, (heads, -1)).transpose(1, 2) for t in linear(qkv, norm(first, x)).split(width, -1))
            x = x + linear(mix, functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
            x = x + linear(down, functional.gelu(linear(up, norm(second, x)), approximate="tanh"))
        return functional.cross_entropy(linear(head, norm(last, x)).flatten(0, 1).float(), targets.flatten())

    return training_trial(setting, optimizer, compile_if(compiled, forward))
