"""The models in the folder that TENON_TESTDATA names."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from case import Arrays, Case, copy_of, normal, random


def cases() -> Iterator[Case]:
    def case(name: str, *inputs: Arrays, tolerance: float = 1e-4, optimised: bool = True) -> Case:
        return Case(name, copy_of(Path(os.environ["TENON_TESTDATA"]) / "onnx" / f"{name}.onnx"), list(inputs), tolerance, optimised=optimised)

    def speech(batch: int, samples: int, rate: int) -> Arrays:
        return {"input": normal(batch, samples) / 4, "state": normal(2, batch, 128), "sr": np.array(rate)}

    steps = 2.01 / 255  # ONNX Runtime's quantised averages and softmax round in ways of their own.
    # Optimised, it takes integer kernels whose sums saturate on processors without VNNI.
    yield case("kws_qdq", *({"serving_default_input:0": 4 * abs(normal(n, 1960))} for n in (1, 5)), tolerance=steps, optimised=False)
    yield case("kws_qoperator", *({"serving_default_input:0": 4 * abs(normal(1, 1960))} for _ in range(3)), tolerance=steps)
    yield case("magika_v3_3", *({"bytes": random.integers(257, size=(n, 2048), dtype=np.int32)} for n in (1, 3)))
    yield case("mnist", {"Input3": abs(normal(1, 1, 28, 28))})
    yield case("silero_vad", speech(1, 576, 16000), speech(3, 288, 8000))
    yield case("squeezenet_fp16", {"data_0": (255 * random.random((1, 3, 224, 224))).astype(np.float16)}, tolerance=2e-2)
    yield case("super_resolution", *({"input": abs(normal(n, 1, 224, 224))} for n in (1, 2)))
    yield case("ultraface_rfb_320", {"input": normal(1, 3, 240, 320) / 2})
