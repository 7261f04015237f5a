"""Pretrained models from huggingface.co."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from case import Arrays, Case, copy_of, random
from huggingface_hub import hf_hub_download


def sentences(batch: int, tokens: int) -> Arrays:
    mask = (np.arange(tokens) < tokens - 3 * np.arange(batch)[:, None]).astype(np.int64)
    return {"input_ids": random.integers(1000, 30000, (batch, tokens)), "attention_mask": mask, "token_type_ids": 0 * mask}


def cases() -> Iterator[Case]:
    def case(name: str, repository: str, file: str, inputs: list[Arrays], tolerance: float) -> Case:
        def write(path: Path) -> object:
            return copy_of(hf_hub_download(repository, file))(path)

        return Case(name, write, inputs, tolerance)

    text = [sentences(1, 128), sentences(3, 21)]
    yield case("minilm", "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", text, 1e-4)
    # A last bit that rounds the other way moves a value by a whole step, in each of 36 products.
    yield case("minilm-quantised", "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", text, 0.1)
    speech = {"input": random.integers(1, 100, (1, 24)), "input_lengths": np.array([24]), "scales": np.array([0, 1, 0], np.float32)}
    yield case("piper", "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", [speech], 2e-3)
