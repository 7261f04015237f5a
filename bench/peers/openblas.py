"""OpenBLAS, as NumPy ships it. Its threads are set by the environment."""

import numpy as np

from peers import Problem, Setting
from timing import Trial


def versions() -> dict[str, str]:
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    return {"NumPy": np.__version__, "OpenBLAS" if "openblas" in blas["name"] else blas["name"]: blas["version"]}


def uniform(dtype: str, *shape: int) -> np.ndarray:
    """Returns random values that start on a cache line, as tenon's tensors do."""
    line, bound = 64, 127.9 if dtype == "int8" else 1
    values = np.random.default_rng(shape).uniform(-bound, bound, shape).astype(dtype)
    room = np.empty(values.nbytes + line, np.uint8)
    start = -room.ctypes.data % line
    aligned = room[start : start + values.nbytes].view(dtype).reshape(shape)
    aligned[...] = values
    return aligned


def product(_: Setting, p: Problem) -> Trial:
    a, c = uniform(p["type"], p["m"], p["k"]), uniform(p["type"], p["m"], p["n"])
    b = uniform(p["type"], p["n"], p["k"]).T if p["transpose_b"] else uniform(p["type"], p["k"], p["n"])
    return Trial(lambda _: np.matmul(a, b, c))
