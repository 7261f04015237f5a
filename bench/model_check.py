"""Prints, as JSON, how far tenon's outputs for a row are from ONNX Runtime's.

For a quantised model, both runtimes are measured against ONNX Runtime's outputs for the float original.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from model_rows import MODEL_GROUPS

Arrays = dict[str, np.ndarray]
WINDOW = 1024


def run(model: Path | bytes, inputs: Arrays) -> Arrays:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return {port.name: array for port, array in zip(session.get_outputs(), session.run(None, inputs), strict=True)}


def outputs(folder: Path, name: str) -> Arrays:
    return run(folder / f"{name}.onnx", dict(np.load(folder / f"{name}.npz")))


def around_stft(folder: Path, name: str, tenon: str) -> tuple[Arrays, Arrays]:
    """Returns tenon's and ONNX Runtime's outputs for a model in which both go on from ONNX Runtime's magnitudes and phases.

    The STFT's input and result are further outputs, so all is checked but its angles.
    """
    model, inputs = onnx.load(folder / f"{name}.onnx"), dict(np.load(folder / f"{name}.npz"))
    (stft,) = (node for node in model.graph.node if node.op_type == "STFT")
    reached = set(stft.output)
    for node in model.graph.node:  # The first Concat after the transform joins the magnitudes and the phases.
        if reached & set(node.input):
            reached |= set(node.output)
            if node.op_type == "Concat":
                break
    features = node.output[0]
    ports = stft.input[0], stft.output[0], features
    model.graph.output.extend(onnx.helper.make_tensor_value_info(port, onnx.TensorProto.FLOAT, None) for port in ports)
    theirs = run(model.SerializeToString(), inputs)
    inputs[features], node.output[0] = theirs.pop(features), "unused"
    model.graph.input.append(model.graph.output.pop())
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(model, f"{scratch}/model.onnx")
        np.savez(f"{scratch}/in.npz", **inputs)
        command = [tenon, "run", f"{scratch}/model.onnx", "--device=cpu", f"--input={scratch}/in.npz", f"--output={scratch}/out.npz"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return dict(np.load(f"{scratch}/out.npz")), theirs


def spectrogram(sound: np.ndarray) -> np.ndarray:
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), WINDOW)[:: WINDOW // 4]
    return np.abs(np.fft.rfft(frames * np.hanning(WINDOW)))


def spectrum(sound: np.ndarray) -> np.ndarray:
    """Returns the mean level at each frequency. Quantising a voice changes its timing, so frames cannot be paired."""
    return np.log1p(spectrogram(sound)).mean(0)


def distance(got: np.ndarray, want: np.ndarray) -> float:
    """Returns the relative L2 distance, which is infinite for another shape or a value that is not finite."""
    if got.shape != want.shape or not np.isfinite(got).all():
        return float("inf")
    return float(np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want.astype(np.float64)))


def main(folder: Path, name: str, ours: Path, tenon: str) -> None:
    (row,) = (row for groups in MODEL_GROUPS.values() for group in groups for row in group.rows if row.name == name)
    got, reference = around_stft(folder, name, tenon) if row.takes_phases else (dict(np.load(ours)), outputs(folder, row.original or name))
    view = np.asarray if not row.sound else spectrum if row.original else spectrogram

    def worst(found: Arrays) -> float:
        return max(distance(view(found[port]), view(want)) for port, want in reference.items())

    print(json.dumps({"error": worst(got), "peer_error": worst(outputs(folder, name)) if row.original else None}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of the models")
    parser.add_argument("name", help="the row")
    parser.add_argument("ours", type=Path, help="the file that `tenon run --output` wrote")
    parser.add_argument("tenon", help="the built tenon command")
    main(**vars(parser.parse_args()))
