"""Writes models, inputs and ONNX Runtime's outputs for TestAgainstONNXRuntime, a folder for each case."""

import argparse
import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "groups", nargs="+", help="graphs; single_nodes; microsoft; shared, from TENON_TESTDATA; exports, with PyTorch; hub; or GROUP:NAME,..."
    )
    options = parser.parse_args()
    np.seterr(all="ignore")  # Some cases have infinities and NaN on purpose.
    onnxruntime.set_default_logger_severity(4)
    for group, _, names in (text.partition(":") for text in options.groups):
        for case in importlib.import_module(group).cases():
            if names and case.name not in names.split(","):
                continue
            folder = options.folder / f"{group}-{case.name}"
            folder.mkdir(parents=True, exist_ok=True)
            case.write(folder / "model.onnx")
            settings = onnxruntime.SessionOptions()
            settings.intra_op_num_threads = case.threads
            if not case.optimised:
                settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            try:
                path = str(folder / "model.onnx")
                if case.by_reference:
                    session: Any = ReferenceEvaluator(path)
                    ports = session.output_names
                else:
                    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
                    ports = [o.name for o in session.get_outputs()]
                for i, inputs in enumerate(case.inputs):
                    outputs = dict(zip(ports, session.run(None, inputs), strict=True))
                    np.savez(folder / f"in{i}.npz", **inputs)
                    np.savez(folder / f"out{i}.npz", **outputs)
            except Exception as error:
                sys.exit(f"{folder.name}: {error}")
            (folder / "tolerance").write_text(str(case.tolerance))


if __name__ == "__main__":
    main()
