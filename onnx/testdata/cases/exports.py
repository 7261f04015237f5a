"""PyTorch's exports, with random weights. It needs torch, torchvision, transformers and onnxscript."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from case import Arrays, Case, normal, random
from torchvision import models


class Named(torch.nn.Module):
    """Passes a model its inputs by name, and takes the first of its results."""

    def __init__(self, model: Any, *names: str, **fixed: object) -> None:
        super().__init__()
        self.model, self.names, self.fixed = model, names, fixed

    def forward(self, *inputs: Any) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.fixed)[0]


def calibrated(model: Any) -> Any:
    """Gives batch norms the statistics of real activations, without which a random network's die out."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model


def export(name: str, make: Callable[[], Any], *inputs: Arrays, opset: int = 17, varying: tuple[int, ...] = (), tolerance: float = 1e-4) -> Case:
    """Up to opset 17 it takes the tracing exporter, and from 18 on the newer one."""

    def write(path: Path) -> None:
        torch.manual_seed(1)
        warnings.simplefilter("ignore")
        example = tuple(torch.from_numpy(a) for a in inputs[0].values())
        options: dict[str, Any] = {"external_data": False, "verbose": False} if opset > 17 else {"dynamic_axes": dict.fromkeys(inputs[0], [*varying])}
        torch.onnx.export(make().eval(), example, path, input_names=list(inputs[0]), opset_version=opset, dynamo=opset > 17, **options)

    return Case(name, write, list(inputs), tolerance)


def vit() -> Any:
    return Named(transformers.ViTForImageClassification(transformers.ViTConfig(num_hidden_layers=3)), "pixel_values")


def gpt2() -> Any:
    return Named(transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=2, vocab_size=5000)), "input_ids", "attention_mask", use_cache=False)


def minilm() -> Any:
    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
    return Named(transformers.BertModel(config), "input_ids", "attention_mask")


def llama() -> Any:
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    return Named(transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=5000, **sizes)), "input_ids", "attention_mask", use_cache=False)


def whisper() -> Any:
    return Named(transformers.WhisperModel(transformers.WhisperConfig(encoder_layers=2, decoder_layers=1)).encoder, "input_features")


def wav2vec() -> Any:
    return Named(transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(num_hidden_layers=1)), "input_values")


class Detector(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Any) -> Any:
        found = self.model([image])[0]
        return found["boxes"], found["scores"], found["labels"]


def faster_rcnn() -> Any:
    sizes = {"min_size": 160, "max_size": 160, "box_detections_per_img": 5, "rpn_post_nms_top_n_test": 20}
    model = models.detection.fasterrcnn_mobilenet_v3_large_fpn(weights_backbone=None, num_classes=4, image_mean=[0] * 3, image_std=[1] * 3, **sizes)
    calibrated(model.backbone)
    with torch.no_grad():  # Large corrections pass through exp, and make the boxes chaotic.
        model.roi_heads.box_predictor.bbox_pred.weight *= 0.1
    return Detector(model)


class Reader(torch.nn.Module):
    """A line of text: straightened, convolved, and read in both directions."""

    def __init__(self) -> None:
        super().__init__()
        nn = torch.nn
        self.features = nn.Sequential(nn.Conv2d(1, 32, 3, padding=1), nn.PReLU(32), nn.MaxPool2d(2), nn.Conv2d(32, 64, 3), nn.InstanceNorm2d(64))
        self.first, self.second = nn.LSTM(64, 48, 2, bidirectional=True), nn.GRU(96, 37)

    def forward(self, image: Any, grid: Any) -> Any:
        columns = self.features(torch.nn.functional.grid_sample(image, grid, align_corners=False)).mean(2).permute(2, 0, 1)
        return self.second(self.first(columns)[0])[0].log_softmax(2)


def cases() -> Iterator[Case]:
    images = [{"x": normal(n, 3, 224, 224)} for n in (1, 2)]
    text = {"ids": random.integers(5000, size=(2, 24)), "mask": (np.arange(24) < [[24], [17]]).astype(np.int64)}
    left_padded = text | {"mask": text["mask"][:, ::-1].copy()}
    deep = 1e-3  # Random deep networks amplify rounding.
    yield export("resnet50", lambda: calibrated(models.resnet50()), *images, varying=(0,), tolerance=deep)
    yield export("mobilenet", lambda: calibrated(models.mobilenet_v3_large()), *images, opset=13, varying=(0,), tolerance=deep)
    yield export("mobilenet-18", lambda: calibrated(models.mobilenet_v3_small()), images[0], opset=18, tolerance=deep)
    yield export("shufflenet", lambda: calibrated(models.shufflenet_v2_x0_5()), images[0], opset=11, tolerance=deep)
    yield export("vit", vit, *images, opset=14, varying=(0,))
    yield export("vit-18", vit, images[0], opset=18)
    yield export("gpt2-18", gpt2, text, left_padded, opset=18)
    yield export("gpt2-23", gpt2, text, opset=23)
    yield export("minilm-18", minilm, text, opset=18)
    yield export("llama-23", llama, text, opset=23)
    yield export("whisper", whisper, {"x": normal(1, 80, 3000)})
    yield export("wav2vec", wav2vec, {"x": normal(1, 8000)}, opset=18)
    yield export("faster-rcnn", faster_rcnn, *({"x": normal(3, 128, 160)} for _ in range(2)), tolerance=deep)
    yield export("reader", Reader, *({"x": normal(1, 1, 32, w), "grid": normal(1, 32, w, 2)} for w in (100, 64)), varying=(2, 3))
