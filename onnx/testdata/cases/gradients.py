"""Writes PyTorch's exports with its gradients for TestGradientsAgainstPyTorch, a folder for each.

A folder has model.onnx and case.npz, whose arrays are named in:INPUT, y, dy, dx:INPUT and dw:INITIALIZER.
It needs torch, torchvision, transformers and onnxscript.
"""

import argparse
import fnmatch
import itertools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from exports import Named
from torchvision import models
from torchvision.models.mobilenetv3 import _mobilenet_v3_conf

Tensors = dict[str, torch.Tensor]


def resnet(full: bool, _: str) -> Any:
    config = transformers.ResNetConfig() if full else transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32, 48, 64], depths=[1, 2, 1, 1])
    return models.resnet50() if full else Named(transformers.ResNetForImageClassification(config), "pixel_values")


def mobilenet(full: bool, _: str) -> Any:
    blocks, last = _mobilenet_v3_conf("mobilenet_v3_large", width_mult=0.25)
    return models.mobilenet_v3_large() if full else models.MobileNetV3(blocks[:8], last // 8, num_classes=10)


def encoder_sizes(full: bool, attention: str) -> dict[str, Any]:
    small = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    return {"attn_implementation": attention} | ({} if full else small)


def vit(full: bool, attention: str) -> Any:
    config = transformers.ViTConfig(**encoder_sizes(full, attention), image_size=224 if full else 32, patch_size=16 if full else 8)
    return Named(transformers.ViTForImageClassification(config), "pixel_values")


def bert(full: bool, attention: str) -> Any:
    tables = {} if full else {"vocab_size": 100, "max_position_embeddings": 64}
    return Named(transformers.BertForMaskedLM(transformers.BertConfig(**encoder_sizes(full, attention), **tables)), "input_ids", "attention_mask")


def gpt2(full: bool, attention: str) -> Any:
    sizes = {} if full else {"n_embd": 32, "n_layer": 2, "n_head": 2, "vocab_size": 100, "n_positions": 64, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(attn_implementation=attention, **sizes)
    return Named(transformers.GPT2LMHeadModel(config), "input_ids", "attention_mask", use_cache=False)


def llama(_: bool, attention: str) -> Any:
    config = transformers.LlamaConfig(**encoder_sizes(False, attention), num_key_value_heads=1, vocab_size=100)
    return Named(transformers.LlamaForCausalLM(config), "input_ids", "attention_mask", use_cache=False)


def t5(_: bool, attention: str) -> Any:
    config = transformers.T5Config(vocab_size=100, d_model=32, d_kv=16, d_ff=64, num_layers=2, num_heads=2, attn_implementation=attention)
    return Named(transformers.T5EncoderModel(config), "input_ids", "attention_mask")


def images(full: bool, batch: int) -> Tensors:
    side = 224 if full else 32
    return {"x": torch.randn(batch, 3, side, side)}


def text(_: bool, batch: int) -> Tensors:
    """The first row is padded on the right and the last on the left, where a causal model's first queries see no key."""
    mask = torch.ones(batch, 6 * batch, dtype=torch.int64)
    mask[0, -3:], mask[-1, :2] = 0, 0
    return {"ids": torch.randint(1, 100, mask.shape), "mask": mask}


MODELS: dict[str, tuple[Callable[[bool, str], Any], Callable[[bool, int], Tensors], tuple[str, ...]]] = {
    "resnet": (resnet, images, ("",)),
    "mobilenet": (mobilenet, images, ("",)),
    "vit": (vit, images, ("eager", "sdpa")),
    "bert": (bert, text, ("eager", "sdpa")),
    "gpt2": (gpt2, text, ("eager", "sdpa")),
    "llama": (llama, text, ("sdpa",)),
    "t5": (t5, text, ("eager",)),
}

EXPORTERS: dict[str, dict[str, Any]] = {
    "script": {"dynamo": False, "opset_version": 17},
    "script-unfolded": {"dynamo": False, "opset_version": 14, "do_constant_folding": False, "keep_initializers_as_inputs": True},
    "dynamo": {"dynamo": True, "opset_version": 18},
    "dynamo-unfolded": {"dynamo": True, "opset_version": 18, "optimize": False},
    "dynamo-23": {"dynamo": True, "opset_version": 23},
}


def randomise(model: Any, example: Tensors, full: bool) -> None:
    """Makes all weights differ, as exporters merge equal ones, and gives batch norms the statistics of real activations."""
    with torch.no_grad():
        for weight in model.parameters():
            weight += (0.1 if weight.dim() == 1 else 0.0 if full and weight.any() else 0.05) * torch.randn_like(weight)
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        model.train()(*example.values())
    model.eval()


def export(model: Any, example: Tensors, path: Path, options: dict[str, Any]) -> None:
    axes = {name: {0: "batch"} if x.is_floating_point() else {0: "batch", 1: "length"} for name, x in example.items()}
    if options["dynamo"]:
        shapes = tuple(dict.fromkeys(named, torch.export.Dim.DYNAMIC) for named in axes.values())
        options = options | {"dynamic_shapes": (shapes,) if isinstance(model, Named) else shapes, "verbose": False}
    else:
        options = options | {"dynamic_axes": axes}
    torch.onnx.export(model, tuple(example.values()), path, input_names=list(example), output_names=["y"], **options)


def stored_forms(model: Any) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yields each form in which an exporter may store a weight, with the gradient of that form."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            yield layer.weight.T.contiguous(), layer.weight.grad.T
    for weight in model.parameters():
        if weight.grad is not None:
            yield weight, weight.grad
    layers = [layer for layer in model.modules() if not list(layer.children())]
    for conv, norm in itertools.pairwise(layers):
        if isinstance(conv, torch.nn.Conv2d) and isinstance(norm, torch.nn.BatchNorm2d):
            gain = norm.weight / (norm.running_var + norm.eps).sqrt()
            yield conv.weight * gain.view(-1, 1, 1, 1), conv.weight.grad / gain.view(-1, 1, 1, 1)
            yield norm.bias - norm.running_mean * gain, norm.bias.grad


def same_elements(a: torch.Tensor, b: torch.Tensor) -> bool:
    """The first few elements settle most comparisons."""
    return a.numel() == b.numel() and all(torch.allclose(a.flatten()[:end], b.flatten()[:end].to(a.dtype), 1e-4, 1e-5) for end in (8, None))


def untie_as_exported(model: Any, stored: Tensors) -> None:
    """An exporter that folds constants stores a transposed copy of a weight that is tied to an embedding. The two are then apart."""
    tables = [layer.weight for layer in model.modules() if isinstance(layer, torch.nn.Embedding)]
    for layer in model.modules():
        tied = isinstance(layer, torch.nn.Linear) and any(layer.weight is table for table in tables)
        if tied and any(same_elements(layer.weight.T, values) for values in stored.values()):
            layer.weight = torch.nn.Parameter(layer.weight.detach().clone())


def weight_gradients(model: Any, stored: Tensors) -> Tensors:
    """Finds the weight behind each initializer by its values. One that has none is a constant."""
    forms, gradients = list(stored_forms(model)), {}
    for name, values in stored.items():
        if found := [gradient for weight, gradient in forms if same_elements(weight, values)]:
            gradients[name] = found[0].reshape(values.shape)
    return gradients


def write(folder: Path, model: Any, example: Tensors, inputs: Tensors, options: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    export(model, example, folder / "model.onnx", options)
    stored = {t.name: torch.tensor(onnx.numpy_helper.to_array(t)).float() for t in onnx.load(folder / "model.onnx").graph.initializer}
    untie_as_exported(model, stored)
    arrays = {f"in:{name}": x for name, x in inputs.items()}
    given = {name: x.clone().requires_grad_(x.is_floating_point()) for name, x in inputs.items()}
    arrays["y"] = model(*given.values())
    arrays["dy"] = torch.randn_like(arrays["y"])
    arrays["y"].backward(arrays["dy"])
    arrays |= {f"dx:{name}": x.grad for name, x in given.items() if x.grad is not None}
    arrays |= {f"dw:{name}": gradient for name, gradient in weight_gradients(model, stored).items()}
    np.savez(folder / "case.npz", **{name: x.detach().contiguous().numpy() for name, x in arrays.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of cases, such as 'bert-*-dynamo'")
    parser.add_argument("--full", action="store_true", help="the real width and depth")
    parser.add_argument("--float64", action="store_true", help="keeps rounding from switching any of a large network's ReLUs")
    options = parser.parse_intermixed_args()
    torch.set_default_dtype(torch.float64 if options.float64 else torch.float32)
    warnings.simplefilter("ignore")
    for family, (make, draw, attentions) in MODELS.items():
        for attention, exporter in itertools.product(attentions, EXPORTERS):
            name = "-".join(filter(None, (family, attention, exporter)))
            if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns) and (exporter != "dynamo-23" or attention == "sdpa"):
                torch.manual_seed(1)
                model = make(options.full, attention)
                randomise(model, draw(options.full, 4 if options.full else 8), options.full)
                inputs = draw(options.full, 2)
                if "mask" in inputs and attention == "sdpa" and exporter in ("dynamo", "dynamo-unfolded"):
                    inputs["mask"][-1] = 1  # For a query that sees no key, these exports give the mean of the values, and PyTorch zeros.
                write(options.folder / name, model, draw(options.full, 3), inputs, EXPORTERS[exporter])
                print(name, flush=True)


if __name__ == "__main__":
    main()
