"""OpenVINO on the CPU, in float32, and compiled for the shapes of the inputs."""

import sys

import numpy as np

from peers import Problem, Setting
from timing import Trial

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Importing openvino would send usage statistics.
import openvino  # noqa: E402


def versions() -> dict[str, str]:
    return {"OpenVINO": openvino.__version__.partition("-")[0]}


def model(setting: Setting, p: Problem) -> Trial:
    core, inputs = openvino.Core(), dict(np.load(p["inputs"]))
    network = core.read_model(p["model"])
    network.reshape({name: list(array.shape) for name, array in inputs.items()})
    hints = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": setting.threads}
    # Without this it takes one thread for each core, which is fewer than the other sides have where threads share a core.
    request = core.compile_model(network, "CPU", hints | {"ENABLE_HYPER_THREADING": True}).create_infer_request()
    return Trial(lambda _: request.infer(inputs, share_inputs=True, share_outputs=True))
