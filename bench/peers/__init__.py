"""The other side of each row. A peer is a function from a Setting and a problem to a timing.Trial."""

from dataclasses import dataclass
from typing import Any

# The sizes of a row, as `tenon bench --list --json` gives them.
Problem = dict[str, Any]


@dataclass(frozen=True)
class Setting:
    device: str
    threads: int


def output_elements(problem: Problem) -> int:
    """Returns how many float32 values a gate or a gather writes."""
    return int(problem.get("len") or problem["outer"] * problem["count"] * problem["block"])


def output_side(problem: Problem) -> int:
    """Returns the height and width of a convolution's result."""
    return int((problem["size"] + 2 * problem["padding"] - problem["filter"]) // problem["stride"] + 1)
