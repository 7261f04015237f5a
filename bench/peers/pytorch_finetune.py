"""The fine-tuning step of internal/workload, in PyTorch."""

import torch
from torch import nn
from torch.nn import functional

from peers import Problem, Setting
from peers.pytorch import compile_if, configure, training_trial, versions
from timing import Trial

__all__ = ["configure", "versions"]  # for the worker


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


def fine_tuning(setting: Setting, p: Problem, compiled: bool = False, throughout: bool = False) -> Trial:
    """The weights are float32. Autocast keeps norms and residual sums in float32; throughout, they have the problem's type, as on tenon's side."""
    encoder, head, dtype = Encoder(p), nn.Linear(p["width"], p["classes"]), getattr(torch, p["type"])
    model = nn.ModuleList([encoder, head]).to(setting.device)
    ids = torch.randint(p["vocabulary"], (p["batch"], p["tokens"]), device=setting.device)
    inputs, labels = (ids, torch.ones_like(ids)), torch.randint(p["classes"], (p["batch"],), device=setting.device)
    on_gpu = setting.device != "cpu"
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True, capturable=on_gpu)
    if throughout:
        encoder.words.register_forward_hook(lambda _module, _inputs, rows: rows.to(dtype))
    narrowed = {name: weight for name, weight in encoder.named_parameters() if name != "words.weight"}

    def forward() -> torch.Tensor:
        if throughout:
            states = torch.func.functional_call(encoder, {name: weight.to(dtype) for name, weight in narrowed.items()}, inputs)
        else:
            with torch.autocast("cuda" if on_gpu else "cpu", dtype, enabled=dtype != torch.float32, cache_enabled=False):
                states = encoder(*inputs)
        return functional.cross_entropy(head(states.float().mean(1)), labels)

    return training_trial(setting, optimizer, compile_if(compiled, forward))
