"""Measured rows, kept in one JSON file for each kind of device, and sweeps, with a line for each shape."""

import json
import statistics
from dataclasses import asdict, dataclass, fields
from pathlib import Path

OURS = "tenon"


class Timed:
    times: dict[str, list[float]]  # each side's seconds in each round

    def seconds(self, label: str) -> float:
        return statistics.median(self.times[label])

    def peers(self) -> list[str]:
        """Returns the peers that finished beside us, fastest first."""
        return sorted((label for label in self.times if label != OURS), key=self.ratio_to) if OURS in self.times else []

    def ratio(self) -> float | None:
        return min(map(self.ratio_to, self.peers()), default=None)

    def ratio_to(self, peer: str) -> float:
        """Returns the median over the rounds of the peer's time over ours."""
        return statistics.median(theirs / ours for theirs, ours in zip(self.times[peer], self.times[OURS], strict=False))


@dataclass
class Result(Timed):
    work: str
    hardware: str
    versions: dict[str, str]
    date: str
    tuning: str
    algorithm: str
    error: float | None
    times: dict[str, list[float]]
    failures: dict[str, str]
    # For a quantised model, error is the distance from its float original, and this is ONNX Runtime's.
    peer_error: float | None = None
    # For a model on a GPU, the seconds to its first answer with a cold cache.
    first_answer: float | None = None


@dataclass
class Swept(Timed):
    """One shape of a sweep."""

    family: str
    work: str
    algorithm: str
    times: dict[str, list[float]]


def load(folder: Path, kind: str) -> dict[str, Result]:
    path = folder / f"{kind}.json"
    if not path.exists():
        return {}
    try:
        return {name: Result(**values) for name, values in json.loads(path.read_bytes()).items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a file of results: {error}") from error


def without_defaults(result: Result) -> dict[str, object]:
    optional = {field.name for field in fields(result) if field.default is None}
    return {name: value for name, value in asdict(result).items() if value is not None or name not in optional}


def store(folder: Path, kind: str, name: str, result: Result) -> None:
    """Replaces one row, and leaves the others."""
    rows = {row: without_defaults(found) for row, found in (load(folder, kind) | {name: result}).items()}
    replace_file(folder / f"{kind}.json", json.dumps(rows, indent=1, ensure_ascii=False) + "\n")


def load_sweep(folder: Path, name: str) -> tuple[str, list[Swept]]:
    """Returns where a sweep was measured, and its shapes."""
    path = folder / f"sweep-{name}.jsonl"
    if not path.exists():
        return "", []
    try:
        place, *shapes = map(json.loads, path.read_bytes().splitlines())
        return place, [Swept(**values) for values in shapes]
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a file of results: {error}") from error


def store_sweep(folder: Path, name: str, place: str, shapes: list[Swept]) -> None:
    lines = [asdict(s) | {"times": {label: [float(f"{t:.4g}") for t in times] for label, times in s.times.items()}} for s in shapes]
    replace_file(folder / f"sweep-{name}.jsonl", "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in [place, *lines]))


def replace_file(path: Path, text: str) -> None:
    draft = path.with_name(path.name + ".new")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
