"""For each folder, checks model.onnx with ONNX's checker, and runs it in ONNX Runtime from in.npz to out.npz."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


def main() -> None:
    onnxruntime.set_default_logger_severity(4)
    for folder in map(Path, sys.argv[1:]):
        print(folder.name, flush=True)
        onnx.checker.check_model(folder / "model.onnx")
        session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
        outputs = session.run(None, dict(np.load(folder / "in.npz")))
        np.savez(folder / "out.npz", **{port.name: array for port, array in zip(session.get_outputs(), outputs, strict=True)})


if __name__ == "__main__":
    main()
