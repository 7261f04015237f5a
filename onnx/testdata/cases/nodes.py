"""Writes the node tests of the onnx package for TestNodes, a folder for each. The package ships their generators, but not their files."""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case import node


def write_tensors(folder: Path, kind: str, ports: Any, values: Any) -> None:
    """Leaves out sequences and optionals, which tenon refuses as a model's inputs and outputs."""
    for i, (port, value) in enumerate(zip(ports, values, strict=True)):
        if port.type.HasField("tensor_type"):
            tensor = value if isinstance(value, onnx.TensorProto) else onnx.numpy_helper.from_array(value)
            (folder / f"{kind}_{i}.pb").write_bytes(tensor.SerializeToString())


# These stored answers were computed in float16, and are themselves 9e-4 from the exact ones, with a tolerance of 1e-3.
# The values say whether each test is causal.
INEXACT_ATTENTION = {"test_attention_4d_fp16": False, "test_attention_4d_causal_fp16": True, "test_attention_4d_causal_fp16_expanded": True}


def exact_attention(inputs: Any, causal: bool) -> Any:
    q, k, v = (x.astype(np.float64) for x in inputs)
    weights = np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]))
    if causal:
        weights = np.tril(weights)
    return (weights @ v / weights.sum(3, keepdims=True)).astype(np.float16)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    warnings.simplefilter("ignore", RuntimeWarning)  # Some cases overflow or divide by zero on purpose.
    for case in node.collect_testcases():
        [(inputs, outputs)] = case.data_sets
        if case.name in INEXACT_ATTENTION:
            outputs = [exact_attention(inputs, INEXACT_ATTENTION[case.name])]
        data = root / case.name / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        (data.parent / "model.onnx").write_bytes(case.model.SerializeToString())
        (data.parent / "tolerance").write_text(f"{case.rtol} {case.atol}")
        write_tensors(data, "input", case.model.graph.input, inputs)
        write_tensors(data, "output", case.model.graph.output, outputs)


if __name__ == "__main__":
    main()
