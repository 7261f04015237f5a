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

from model_rows import MODEL_GROUPS, ModelRow

Arrays = dict[str, np.ndarray]
WINDOW = 1024
DRAWS = 24  # of the input, for a chaotic model


def run(model: Path | bytes, inputs: Arrays) -> Arrays:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return {port.name: array for port, array in zip(session.get_outputs(), session.run(None, inputs), strict=True)}


def run_tenon(tenon: str, model: Path, inputs: Arrays) -> Arrays:
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(f"{scratch}/in.npz", allow_pickle=False, **inputs)
        command = [tenon, "run", str(model), "--device=cpu", f"--input={scratch}/in.npz", f"--output={scratch}/out.npz"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return dict(np.load(f"{scratch}/out.npz"))


def around_stft(path: Path, inputs: Arrays, tenon: str) -> tuple[Arrays, Arrays]:
    """Returns tenon's and ONNX Runtime's outputs for a model in which both go on from ONNX Runtime's magnitudes and phases.

    The STFT's input and result are further outputs, so all is checked but its angles.
    """
    model = onnx.load(path)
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
    node.output[0] = "unused"
    model.graph.input.append(model.graph.output.pop())
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(model, f"{scratch}/model.onnx")
        return run_tenon(tenon, Path(scratch, "model.onnx"), inputs | {features: theirs.pop(features)}), theirs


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


def distances(folder: Path, row: ModelRow, inputs: Arrays, got: Arrays, tenon: str) -> list[float]:
    """Returns tenon's distance and, for a quantised model, ONNX Runtime's. Each is that of the worst output."""
    model = folder / f"{row.name}.onnx"
    got, reference = around_stft(model, inputs, tenon) if row.takes_phases else (got, run(folder / f"{row.original or row.name}.onnx", inputs))
    view = np.asarray if not row.sound else spectrum if row.original else spectrogram
    sides = [got, run(model, inputs)] if row.original else [got]
    return [max(distance(view(side[port]), view(want)) for port, want in reference.items()) for side in sides]


def main(folder: Path, name: str, ours: Path, tenon: str) -> None:
    (row,) = (row for groups in MODEL_GROUPS.values() for group in groups for row in group.rows if row.name == name)
    inputs, random = dict(np.load(folder / f"{name}.npz")), np.random.default_rng(1)
    found = [distances(folder, row, inputs, dict(np.load(ours)), tenon)]
    while row.shuffled_input and len(found) < DRAWS:
        other = inputs | {row.shuffled_input: random.permutation(inputs[row.shuffled_input], axis=1)}
        found.append(distances(folder, row, other, run_tenon(tenon, folder / f"{name}.onnx", other), tenon))
    error, *peer_error = np.mean(found, 0).tolist()
    print(json.dumps({"error": error, "peer_error": peer_error[0] if peer_error else None}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of the models")
    parser.add_argument("name", help="the row")
    parser.add_argument("ours", type=Path, help="the file that `tenon run --output` wrote")
    parser.add_argument("tenon", help="the built tenon command")
    main(**vars(parser.parse_args()))
