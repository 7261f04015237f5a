"""Trains the example's model with PyTorch, and writes its first weights, its batches and its losses.

Run it from anywhere, with the packages of bench/requirements.txt.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn

HERE = Path(__file__).resolve().parent
VOCABULARY, CONTEXT, LAYERS, WIDTH, HEADS, BATCH, STEPS = 13, 12, 2, 16, 2, 4, 20


def new_block() -> nn.ModuleDict:
    sizes = {"qkv": (WIDTH, 3 * WIDTH), "mix": (WIDTH, WIDTH), "up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    return nn.ModuleDict({"first": nn.LayerNorm(WIDTH), "second": nn.LayerNorm(WIDTH)} | {name: nn.Linear(*s) for name, s in sizes.items()})


def logits(m: nn.ModuleDict, text: torch.Tensor) -> torch.Tensor:
    x = m.tokens(text) + m.places.weight
    for b in m.blocks:
        q, k, v = b.qkv(b.first(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + b.mix(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        x = x + b.down(F.gelu(b.up(b.second(x)), approximate="tanh"))
    return m.head(m.last(x)).flatten(0, 1)


def main() -> None:
    torch.manual_seed(0)
    ends = {"tokens": nn.Embedding(VOCABULARY, WIDTH), "places": nn.Embedding(CONTEXT, WIDTH), "last": nn.LayerNorm(WIDTH)}
    m = nn.ModuleDict(ends | {"head": nn.Linear(WIDTH, VOCABULARY), "blocks": nn.ModuleList(new_block() for _ in range(LAYERS))})
    save_file(m.state_dict(), HERE / "weights.safetensors")
    text = torch.randint(VOCABULARY, (7,)).repeat(10)
    starts = torch.randint(len(text) - CONTEXT, (STEPS, BATCH, 1))
    optimizer, losses = torch.optim.AdamW(m.parameters(), lr=1e-2), []
    for places in starts + torch.arange(CONTEXT):
        loss = F.cross_entropy(logits(m, text[places]), text[places + 1].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    save_file({"text": text, "starts": starts, "losses": torch.tensor(losses)}, HERE / "losses.safetensors")


if __name__ == "__main__":
    main()
