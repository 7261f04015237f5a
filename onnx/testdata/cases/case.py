"""What the groups of cases share."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

Arrays = dict[str, np.ndarray]

random = np.random.default_rng(1)


@dataclass
class Case:
    name: str
    write: Callable[[Path], object]
    inputs: list[Arrays]
    # An element may be off by this share of its array's largest magnitude.
    tolerance: float = 1e-4
    optimised: bool = False
    threads: int = 2
    # The answers come from onnx's reference evaluator, not from ONNX Runtime.
    by_reference: bool = False


def normal(*shape: int) -> np.ndarray:
    return random.standard_normal(shape).astype(np.float32)


def copy_of(source: str | Path) -> Callable[[Path], object]:
    return lambda path: shutil.copyfile(source, path)
