"""Whole networks, as internal/workload/models.go has them, in PyTorch."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from peers import Problem, Setting
from peers.pytorch import compile_if, configure, graph_if, training_trial, trial, versions
from timing import Trial

__all__ = ["configure", "versions"]  # for the worker


class Bottleneck(nn.Module):
    """Its batch norms are folded in."""

    def __init__(self, channels: int, width: int, stride: int, first: bool) -> None:
        super().__init__()
        narrow, spatial = nn.Conv2d(channels, width, 1), nn.Conv2d(width, width, 3, stride, 1)
        self.path = nn.Sequential(narrow, nn.ReLU(), spatial, nn.ReLU(), nn.Conv2d(width, 4 * width, 1))
        self.shortcut = nn.Conv2d(channels, 4 * width, 1, stride) if first else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.relu(self.path(x) + self.shortcut(x))


def residual_network(p: Problem) -> tuple[Any, list[torch.Tensor]]:
    layers, channels = [nn.Conv2d(3, p["width"], 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], p["width"]
    for stage, blocks in enumerate(p["blocks"]):
        for block in range(blocks):
            layers.append(Bottleneck(channels, p["width"] << stage, 2 if stage and not block else 1, not block))
            channels = 4 * p["width"] << stage
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))
    return model, [torch.rand(p["batch"], 3, p["side"], p["side"])]


class Encoder(nn.Module):
    def __init__(self, p: Problem) -> None:
        super().__init__()
        width, self.heads = p["width"], p["heads"]
        sizes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
        self.words, self.places, self.norm = nn.Embedding(p["vocabulary"], width), nn.Embedding(p["tokens"], width), nn.LayerNorm(width)
        self.layers = nn.ModuleList(
            nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width), *(nn.Linear(*s) for s in sizes)]) for _ in range(p["layers"])
        )

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        x = self.norm(self.words(ids) + self.places.weight)
        hidden = (1 - mask[:, None, None].to(x.dtype)) * torch.finfo(x.dtype).min
        for first, second, qkv, mix, up, down in self.layers:
            q, k, v = qkv(x).view(*ids.shape, 3, self.heads, -1).permute(2, 0, 3, 1, 4).unbind()
            mixed = functional.scaled_dot_product_attention(q, k, v, hidden)
            x = first(x + mix(mixed.transpose(1, 2).flatten(2)))
            x = second(x + down(functional.gelu(up(x))))
        return x


def network(p: Problem) -> tuple[Any, list[torch.Tensor]]:
    if "blocks" in p:
        return residual_network(p)
    ids = torch.randint(p["vocabulary"], (p["batch"], p["tokens"]))
    return Encoder(p), [ids, torch.ones_like(ids)]


def inference(setting: Setting, p: Problem, compiled: bool = False) -> Trial:
    model, inputs = network(p)
    form = {"device": setting.device, "dtype": getattr(torch, p["type"]), "memory_format": torch.channels_last}
    model = model.to(**form).eval().requires_grad_(False)
    inputs = [x.to(**form) if x.is_floating_point() else x.to(setting.device) for x in inputs]
    forward = compile_if(compiled, model)
    replay = graph_if(True, lambda: forward(*inputs))
    return trial(setting, lambda _: replay())


def fine_tuning(setting: Setting, p: Problem, compiled: bool = False, throughout: bool = False) -> Trial:
    """The weights are float32. Autocast keeps norms and residual sums in float32; throughout, they have the problem's type, as on tenon's side."""
    (encoder, inputs), head, dtype = network(p), nn.Linear(p["width"], p["classes"]), getattr(torch, p["type"])
    model = nn.ModuleList([encoder, head]).to(setting.device)
    inputs, labels = [x.to(setting.device) for x in inputs], torch.randint(p["classes"], (p["batch"],), device=setting.device)
    on_gpu = setting.device != "cpu"
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True, capturable=on_gpu)
    if throughout:
        encoder.words.register_forward_hook(lambda _module, _inputs, rows: rows.to(dtype))
    narrowed = {name: weight for name, weight in encoder.named_parameters() if name != "words.weight"}

    def forward() -> torch.Tensor:
        if throughout:
            states = torch.func.functional_call(encoder, {name: weight.to(dtype) for name, weight in narrowed.items()}, tuple(inputs))
        else:
            with torch.autocast("cuda" if on_gpu else "cpu", dtype, enabled=dtype != torch.float32, cache_enabled=False):
                states = encoder(*inputs)
        return functional.cross_entropy(head(states.float().mean(1)), labels)

    return training_trial(setting, optimizer, compile_if(compiled, forward))
