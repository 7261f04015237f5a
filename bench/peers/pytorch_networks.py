"""The networks of networks.py in PyTorch, in float16, with their tensors on the GPU."""

import torch

from networks import NETWORKS
from peers import Problem, Setting
from peers.pytorch import configure, graph_if, trial, versions
from timing import Trial

__all__ = ["configure", "versions"]  # for the worker


def model(setting: Setting, p: Problem, compiled: bool = False) -> Trial:
    def place(x: torch.Tensor) -> torch.Tensor:
        x = x.to(setting.device, torch.float16 if x.is_floating_point() else x.dtype)
        return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

    torch.set_grad_enabled(False)
    name, _, batch = p["name"].rpartition("-b")
    network = NETWORKS[name].module(published=False).to(setting.device, torch.float16, memory_format=torch.channels_last)
    inputs = [place(torch.from_numpy(array)) for array in NETWORKS[name].inputs(int(batch), published=False).values()]
    # Freezing treats the weights as constants, and folds the batch norms, as the exported file has them.
    forward = torch.compile(network, dynamic=False, options={"freezing": True}) if compiled else network
    replay = graph_if(setting.device != "cpu", lambda: forward(*inputs))
    return trial(setting, lambda _: replay())
