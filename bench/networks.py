"""The networks that are exported from PyTorch, and an input for each.

A network has its published weights, or seeded random ones for a machine that cannot reach the hub.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import distribution
from typing import Any

import numpy as np
import torch
from PIL import Image

Arrays = dict[str, np.ndarray]

TOKENS = 128
TEXT = """A lighthouse stands where the river meets the sea. Its keeper climbs the stairs each evening, trims the lamp and writes the
weather in a book. In winter the storms come from the west, and the fishing boats stay in the harbour for days. In summer, visitors walk
out along the wall to watch the seals, and ask whether the work is lonely. He tells them that there is too much to do. The glass must be
washed, the brass polished and the engine oiled, and once a month a boat brings coal, flour, letters and the news of the town. When the
fog rolls in, he sounds the horn every minute until the morning, and listens for an answer from the water."""
# Photographs that come with scikit-image.
PHOTOS = ("chelsea.png", "coffee.png", "astronaut.png", "rocket.jpg", "motorcycle_left.png", "camera.png", "coins.png", "grass.png")


def photos(count: int, height: int = 224, width: int = 224) -> np.ndarray:
    """Returns a batch of photographs, normalised as ImageNet's are."""
    paths = [distribution("scikit-image").locate_file(f"skimage/data/{PHOTOS[i % len(PHOTOS)]}") for i in range(count)]
    pixels = np.stack([np.asarray(Image.open(str(path)).convert("RGB").resize((width, height))) for path in paths])
    normal = (pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(normal.transpose(0, 3, 1, 2), np.float32)


class Named(torch.nn.Module):
    """Gives a model of the transformers library plain tensors for its inputs and outputs."""

    def __init__(self, model: Any, inputs: list[str], outputs: tuple[str, ...]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(result[name] for name in self.outputs)


@dataclass(frozen=True)
class Network:
    repository: str
    # The class in transformers, or "" for a model of timm.
    architecture: str
    outputs: tuple[str, ...]
    # The inputs for a batch size. Text has none here, as it needs the tokenizer.
    arrays: Callable[[int], Arrays] | None = None
    # Where the published configuration differs from its class's defaults.
    sizes: dict[str, Any] | None = None

    def inputs(self, batch: int, published: bool) -> Arrays:
        if self.arrays:
            return self.arrays(batch)
        if published:
            from transformers import AutoTokenizer

            ids = np.array([AutoTokenizer.from_pretrained(self.repository)(TEXT, max_length=TOKENS, truncation=True)["input_ids"]] * batch)
        else:
            ids = np.random.default_rng(1).integers(30_000, size=(batch, TOKENS))
        kinds = {"token_type_ids": np.zeros_like(ids)} if self.architecture == "BertModel" else {}
        return {"input_ids": ids, "attention_mask": np.ones_like(ids)} | kinds

    def module(self, published: bool) -> Any:
        torch.manual_seed(1)
        model = self._from_transformers(published) if self.architecture else self._from_timm(published)
        model = model.eval().requires_grad_(False)
        if not published:
            imitate_training(model, self.inputs(1, published))
        return model

    def _from_timm(self, published: bool) -> Any:
        import timm

        return timm.create_model(self.repository.removeprefix("timm/"), pretrained=published)

    def _from_transformers(self, published: bool) -> Any:
        import transformers

        kind = getattr(transformers, self.architecture)
        model = kind.from_pretrained(self.repository, dtype=torch.float32) if published else kind(kind.config_class(**self.sizes or {}))
        model.config.use_cache = False
        model = model.encoder if self.architecture == "WhisperModel" else model
        return Named(model, list(self.inputs(1, published=False)), self.outputs)


def imitate_training(model: Any, inputs: Arrays) -> None:
    """Gives a new model the traits of a trained one that matter to the benchmark.

    The exporter would drop biases that are all zero, and without statistics in its batch norms the values would leave the range of float16.
    """
    for tensor in model.state_dict().values():
        if tensor.ndim == 1 and tensor.is_floating_point():
            tensor += 0.1 * torch.rand_like(tensor)

    def take_statistics(norm: Any, arguments: tuple[torch.Tensor]) -> None:
        norm.running_var.copy_(arguments[0].square().mean().expand_as(norm.running_var))

    hooks = [layer.register_forward_pre_hook(take_statistics) for layer in model.modules() if hasattr(layer, "running_var")]
    if hooks:
        model(*map(torch.from_numpy, inputs.values()))
    for hook in hooks:
        hook.remove()


def images(height: int = 224, width: int = 224) -> Callable[[int], Arrays]:
    return lambda batch: {"pixel_values": photos(batch, height, width)}


def spectrograms(batch: int) -> Arrays:
    """Returns noise in the shape and the range of the log-mel features of 30 seconds of sound."""
    return {"input_features": np.random.default_rng(1).uniform(-1, 1, (batch, 80, 3000)).astype(np.float32)}


STATES = ("last_hidden_state",)
MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
SMOL = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3}
SMOL |= {"vocab_size": 49152, "tie_word_embeddings": True}

NETWORKS = {
    "minilm": Network("sentence-transformers/all-MiniLM-L6-v2", "BertModel", STATES, sizes=MINILM),
    "bert": Network("google-bert/bert-base-uncased", "BertModel", STATES),
    "llama": Network("HuggingFaceTB/SmolLM2-135M-Instruct", "LlamaForCausalLM", ("logits",), sizes=SMOL),
    "resnet50": Network("timm/resnet50.a1_in1k", "", ("logits",), images()),
    "mobilenetv3": Network("timm/mobilenetv3_large_100.ra_in1k", "", ("logits",), images()),
    "vit": Network("google/vit-base-patch16-224", "ViTForImageClassification", ("logits",), images(), {"num_labels": 1000}),
    "detr": Network("facebook/detr-resnet-50", "DetrForObjectDetection", ("logits", "pred_boxes"), images(480, 640), {"num_labels": 91}),
    "whisper": Network("openai/whisper-tiny", "WhisperModel", STATES, spectrograms),
}
