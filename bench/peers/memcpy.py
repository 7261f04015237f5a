"""The C library's copy, with an equal share for each thread."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from peers import Problem, Setting, output_elements
from timing import Trial


def versions() -> dict[str, str]:
    return {"NumPy": np.__version__}


def copy(setting: Setting, p: Problem) -> Trial:
    source = np.random.default_rng(1).random(output_elements(p), np.float32)
    target = np.ones_like(source)
    own, *others = zip(np.array_split(target, setting.threads), np.array_split(source, setting.threads), strict=True)
    pool = ThreadPoolExecutor(setting.threads)

    def run(_: int) -> np.ndarray:
        pending = [pool.submit(np.copyto, *share) for share in others]
        np.copyto(*own)
        for share in pending:
            share.result()
        return target

    return Trial(run)
