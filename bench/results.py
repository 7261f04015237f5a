"""Measured rows, kept in one JSON file for each kind of device."""

import json
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path

OURS = "tenon"


@dataclass
class Result:
    work: str
    hardware: str
    versions: dict[str, str]
    date: str
    tuning: str
    algorithm: str
    error: float | None
    times: dict[str, list[float]]  # each side's seconds in each round
    failures: dict[str, str]

    def seconds(self, label: str) -> float:
        return statistics.median(self.times[label])

    def peers(self) -> list[str]:
        """Returns the peers that finished beside us, fastest first."""
        return sorted((label for label in self.times if label != OURS), key=self.ratio_to) if OURS in self.times else []

    def ratio(self) -> float | None:
        return min(map(self.ratio_to, self.peers()), default=None)

    def ratio_to(self, peer: str) -> float:
        """Returns the median over the rounds of the peer's time over ours."""
        return statistics.median(theirs / ours for theirs, ours in zip(self.times[peer], self.times[OURS], strict=True))


def load(folder: Path, kind: str) -> dict[str, Result]:
    path = folder / f"{kind}.json"
    if not path.exists():
        return {}
    try:
        return {name: Result(**fields) for name, fields in json.loads(path.read_bytes()).items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a file of results: {error}") from error


def store(folder: Path, kind: str, name: str, result: Result) -> None:
    """Replaces one row, and leaves the others."""
    rows = {row: asdict(found) for row, found in (load(folder, kind) | {name: result}).items()}
    replace_file(folder / f"{kind}.json", json.dumps(rows, indent=1, ensure_ascii=False) + "\n")


def replace_file(path: Path, text: str) -> None:
    draft = path.with_name(path.name + ".new")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
