"""Writes recipe.safetensors: PyTorch's steps with groups, a schedule, clipping, loss scaling and freezing."""

import math
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers.optimization import get_cosine_with_min_lr_schedule_with_warmup

STEPS, SIZE = 12, 5


def train(name: str, start: torch.Tensor, gradients: torch.Tensor) -> dict[str, torch.Tensor]:
    """The first parameter has a group of its own, and the last is frozen for three steps."""
    parameters = [torch.nn.Parameter(row.clone()) for row in start]
    groups = [{"params": parameters[1:]}, {"params": parameters[:1], "lr": 0.03, "weight_decay": 0.5}]
    optimizer = (
        torch.optim.AdamW(groups, lr=0.1, weight_decay=0.05)
        if name == "adamw"
        else torch.optim.SGD(groups, lr=0.1, weight_decay=0.05, momentum=0.9 if name == "momentum" else 0)
    )
    schedule = get_cosine_with_min_lr_schedule_with_warmup(optimizer, 2, 10, min_lr_rate=0.1)
    scaler = torch.amp.GradScaler("cpu", growth_interval=3)
    history = []
    for step, rows in enumerate(gradients):
        parameters[-1].requires_grad_(step >= 3)
        scaler.scale((torch.stack(parameters) * rows).sum()).backward()
        scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(parameters, 2.0).item()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if math.isfinite(norm):
            schedule.step()
        history.append([norm if math.isfinite(norm) else -1, scaler.get_scale(), schedule.get_last_lr()[0]])
    return {f"{name}/end": torch.stack(parameters).detach(), f"{name}/history": torch.tensor(history)}


def main() -> None:
    torch.manual_seed(1)
    start, gradients = torch.randn(3, SIZE), torch.randn(STEPS, 3, SIZE) * torch.rand(STEPS, 1, 1)
    gradients[0, 1, 2], gradients[6, 2, 4] = math.inf, math.nan
    tensors = {"start": start, "gradients": gradients}
    for name in ("sgd", "momentum", "adamw"):
        tensors |= train(name, start, gradients)
    save_file(tensors, Path(__file__).with_name("recipe.safetensors"))


if __name__ == "__main__":
    main()
