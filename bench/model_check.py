"""Prints, as JSON, how far tenon's outputs for a row are from ONNX Runtime's.

For a quantised model, both runtimes are measured against ONNX Runtime's outputs for the float original.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime

from model_rows import MODEL_GROUPS

Arrays = dict[str, np.ndarray]
WINDOW = 1024


def outputs(folder: Path, name: str) -> Arrays:
    session = onnxruntime.InferenceSession(folder / f"{name}.onnx", providers=["CPUExecutionProvider"])
    arrays = session.run(None, dict(np.load(folder / f"{name}.npz")))
    return {port.name: array for port, array in zip(session.get_outputs(), arrays, strict=True)}


def spectrogram(sound: np.ndarray) -> np.ndarray:
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), WINDOW)[:: WINDOW // 4]
    return np.abs(np.fft.rfft(frames * np.hanning(WINDOW)))


def spectrum(sound: np.ndarray) -> np.ndarray:
    """Returns the amplitude at each frequency over the whole sound. Quantising a voice changes its timing, so frames cannot be paired."""
    return np.sqrt(np.square(spectrogram(sound)).sum(0))


def distance(got: np.ndarray, want: np.ndarray) -> float:
    """Returns the relative L2 distance, which is infinite for another shape or a value that is not finite."""
    if got.shape != want.shape or not np.isfinite(got).all():
        return float("inf")
    return float(np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want.astype(np.float64)))


def main(folder: Path, name: str, ours: Path) -> None:
    (row,) = (row for groups in MODEL_GROUPS.values() for group in groups for row in group.rows if row.name == name)
    reference = outputs(folder, row.original or row.name)
    view = np.asarray if not row.sound else spectrum if row.original else spectrogram

    def worst(found: Arrays) -> float:
        return max(distance(view(found[port]), view(want)) for port, want in reference.items())

    print(json.dumps({"error": worst(dict(np.load(ours))), "peer_error": worst(outputs(folder, name)) if row.original else None}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of the models")
    parser.add_argument("name", help="the row")
    parser.add_argument("ours", type=Path, help="the file that `tenon run --output` wrote")
    main(**vars(parser.parse_args()))
