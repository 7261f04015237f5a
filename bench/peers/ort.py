"""ONNX Runtime on the CPU. A single operator has bound inputs and outputs. It packs initialisers once."""

from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from peers import Problem, Setting, output_side
from peers.openblas import uniform
from timing import Trial

Arrays = dict[str, np.ndarray]


def versions() -> dict[str, str]:
    return {"ONNX Runtime": onnxruntime.__version__}


def describe(name: str, array: np.ndarray) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def open_session(setting: Setting, model: str | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setting.threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def model(setting: Setting, p: Problem) -> Trial:
    session, inputs = open_session(setting, p["model"]), dict(np.load(p["inputs"]))
    return Trial(lambda _: session.run(None, inputs))


def session_trial(setting: Setting, nodes: list[Any], inputs: Arrays, constants: Arrays, y: np.ndarray) -> Trial:
    graph = helper.make_graph(
        nodes,
        "peer",
        [describe(name, array) for name, array in inputs.items()],
        [describe("y", y)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)], ir_version=9)
    session = open_session(setting, model.SerializeToString())
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)

    def run(_: int) -> tuple[np.ndarray, Arrays]:
        session.run_with_iobinding(binding)
        return y, inputs  # The binding does not keep their memory alive.

    return Trial(run)


def product(setting: Setting, p: Problem, unsigned: bool = False) -> Trial:
    a, integer = uniform(p["type"], p["m"], p["k"]), p["type"] == "int8"
    if p["transpose_b"]:
        b, node = uniform(p["type"], p["n"], p["k"]), helper.make_node("Gemm", ["a", "b"], ["y"], transB=1)
    else:
        b, node = uniform(p["type"], p["k"], p["n"]), helper.make_node("MatMulInteger" if integer else "MatMul", ["a", "b"], ["y"])
    inputs, constants = {"a": a.view(np.uint8) if unsigned else a}, Arrays()
    (constants if p["constant"] else inputs)["b"] = b
    return session_trial(setting, [node], inputs, constants, uniform("int32" if integer else p["type"], p["m"], p["n"]))


def convolution(setting: Setting, p: Problem) -> Trial:
    side = output_side(p)
    node = helper.make_node("Conv", ["x", "w"], ["y"], strides=[p["stride"]] * 2, pads=[p["padding"]] * 4, group=p["groups"])
    x = uniform("float32", p["n"], p["in"], p["size"], p["size"])
    w = uniform("float32", p["out"], p["in"] // p["groups"], p["filter"], p["filter"])
    return session_trial(setting, [node], {"x": x}, {"w": w}, uniform("float32", p["n"], p["out"], side, side))


def quantized_convolution(setting: Setting, p: Problem, channels_last: bool = False) -> Trial:
    """QLinearConv on uint8 images and a symmetric int8 filter, its fastest pair. The result's zero point of 0 is the ReLU."""

    def images(channels: int, side: int) -> np.ndarray:
        return uniform("int8", *((p["n"], side, side, channels) if channels_last else (p["n"], channels, side, side))).view(np.uint8)

    constants = {
        "x_scale": np.array(1, np.float32),
        "x_zero": np.array(128, np.uint8),
        "w": uniform("int8", p["out"], p["in"] // p["groups"], p["filter"], p["filter"]),
        "w_scale": np.array(1, np.float32),
        "w_zero": np.array(0, np.int8),
        "y_scale": np.array(2048, np.float32),
        "y_zero": np.array(0, np.uint8),
        "bias": uniform("int8", p["out"]).astype(np.int32),
    }
    attributes = {"strides": [p["stride"]] * 2, "pads": [p["padding"]] * 4, "group": p["groups"]}
    if channels_last:
        attributes |= {"domain": "com.microsoft", "channels_last": 1}
    node = helper.make_node("QLinearConv", ["x", *constants], ["y"], **attributes)
    return session_trial(setting, [node], {"x": images(p["in"], p["size"])}, constants, images(p["out"], output_side(p)))
