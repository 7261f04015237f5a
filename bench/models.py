"""Times whole ONNX files beside the peers, checks the answers, stores the results, and rewrites their tables in docs/performance.md."""

import argparse
import contextlib
import dataclasses
import itertools
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path
from typing import TypeVar

import compare
import report
import results
from model_rows import MODEL_GROUPS, Group, ModelRow
from sides import Side

# The bounds on the relative L2 distance from ONNX Runtime's float32 outputs.
BOUND, SOUND_BOUND, HALF_BOUND = 1e-4, 1e-2, 2e-2
# A quantised model may be so many times as far from its original as it is in ONNX Runtime.
QUANTIZED_ALLOWANCE = 1.3

T = TypeVar("T")


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog="The exit code is 1 if an answer is wrong or a side fails.")
    parser.add_argument("models", metavar="FOLDER", type=Path, help="the folder of the models; those that it lacks are made by model_files.py")
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="shell patterns for rows, such as 'minilm*' (default: all)")
    compare.add_common_arguments(parser)
    return parser.parse_intermixed_args(argv)


class ModelContest(compare.Contest):
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        super().__init__(options, scratch)
        every = [(group, row) for group in MODEL_GROUPS[self.kind] for row in group.rows]
        if unknown := [pattern for pattern in options.patterns if not any(fnmatch(row.name, pattern) for _, row in every)]:
            raise ValueError(f"no row matches {', '.join(unknown)}; they are {', '.join(row.name for _, row in every)}")
        self.rows = [(group, row) for group, row in every if any(fnmatch(row.name, pattern) for pattern in options.patterns or ["*"])]
        self.python = self.python or compare.install_peers()
        self.on_gpu = self.kind == "cuda"

    def file(self, name: str, ending: str) -> str:
        return str(self.options.models / f"{name}.{ending}")

    def make_files(self, rows: list[ModelRow]) -> None:
        """Makes the files that the folder lacks. Those of one network are made from each other, so they share a process."""
        needed = dict.fromkeys(name for row in rows for name in (row.original, row.name) if name)
        by_network: dict[str, list[str]] = {}
        for name in needed:
            if not Path(self.file(name, "onnx")).exists():
                by_network.setdefault(name.partition("-")[0], []).append(name)
        command = [self.python, compare.BENCH / "model_files.py", self.options.models]
        side_by_side(lambda names: subprocess.run([*command, *names], check=True), by_network.values())

    def run_command(self, row: ModelRow) -> list[str]:
        o = self.options
        flags = [f"--device={self.device}", f"--threads={o.threads}", f"--tune={o.tune}", *["--half"] * self.on_gpu]
        return [self.tenon, "run", self.file(row.name, "onnx"), "--input", self.file(row.name, "npz"), "--json", *flags]

    def outputs(self, row: ModelRow) -> Path:
        return self.scratch / f"{row.name}.npz"

    def start_tenon(self, row: ModelRow) -> Side:
        flags = [f"--paced={self.seconds:f}s", f"--output={self.outputs(row)}", *["--on-device"] * self.on_gpu]
        return Side(row.name, self.run_command(row) + flags)

    def first_answer(self, row: ModelRow) -> float:
        """Returns the seconds that loading and one run take with no compiled kernels in the cache."""
        environment = os.environ | {"TENON_CACHE": str(self.scratch / row.name)}
        found = json.loads(subprocess.check_output(self.run_command(row), env=environment))
        return float(found["load_seconds"] + found["first_seconds"])

    def check(self, row: ModelRow, ours: Side) -> None:
        """Waits for tenon's greeting, adds the distances to it, and fails tenon if its answer is wrong."""
        ours.wait_until_ready(time.monotonic() + self.options.timeout)
        if ours.failure:
            return
        script = compare.BENCH / "model_check.py"
        found = json.loads(subprocess.check_output([self.python, script, self.options.models, row.name, self.outputs(row), self.tenon]))
        ours.greeting |= found
        float_bound = HALF_BOUND if self.on_gpu else SOUND_BOUND if row.sound else BOUND
        bound = QUANTIZED_ALLOWANCE * found["peer_error"] if row.original else float_bound
        if not found["error"] <= bound:
            ours.failure = f"wrong result: its distance is {found['error']:.3g}, over the bound of {bound:.3g}"

    def run_wave(self, wave: list[tuple[Group, ModelRow]]) -> Iterator[tuple[Group, ModelRow, results.Result]]:
        """Prepares the rows at once, and then times one after another."""
        rows = [row for _, row in wave]
        with contextlib.ExitStack() as stack:

            def start_peers(group: Group, row: ModelRow) -> list[Side]:
                problem = {"name": row.name, "model": self.file(row.name, "onnx"), "inputs": self.file(row.name, "npz")}
                return [stack.enter_context(contextlib.closing(self.start_worker(peer, problem))) for peer in group.peers]

            # PyTorch reads no file, so it compiles while they are made.
            peers = [start_peers(*entry) for entry in wave] if self.on_gpu else []
            self.make_files(rows)
            peers = peers or [start_peers(*entry) for entry in wave]
            ours = [stack.enter_context(contextlib.closing(self.start_tenon(row))) for row in rows]
            side_by_side(lambda entry: self.check(*entry), zip(rows, ours, strict=True))
            deadline = time.monotonic() + self.options.timeout
            for peer in itertools.chain(*peers):
                peer.wait_until_ready(deadline)
            for (group, row), side, others in zip(wave, ours, peers, strict=True):
                self.take_turns([side], others)
                first = self.first_answer(row) if group.first_answer and side.greeting else None
                result = self.result(side, others, row.work)
                yield group, row, dataclasses.replace(result, peer_error=side.greeting.get("peer_error"), first_answer=first)

    def run(self) -> Iterator[tuple[Group, ModelRow, results.Result]]:
        """On a GPU the cores are free, so each one prepares a row."""
        room = compare.cores() if self.on_gpu else 1
        for first in range(0, len(self.rows), room):
            yield from self.run_wave(self.rows[first : first + room])


def side_by_side(work: Callable[[T], object], items: Iterable[T]) -> None:
    with ThreadPoolExecutor(max(compare.cores() // 2, 1)) as pool:
        list(pool.map(work, items))


def main(argv: list[str]) -> int:
    options, failed = parse_arguments(argv), False
    with tempfile.TemporaryDirectory() as scratch:
        contest = ModelContest(options, Path(scratch))
        kind = f"models-{contest.kind}"
        options.results.mkdir(parents=True, exist_ok=True)
        results.load(options.results, kind)  # A damaged file is better found before the timing.
        print(f"{contest.device}: {contest.hardware}", flush=True)
        for group, row, result in contest.run():
            compare.print_result(row.name, result, group.targets)
            results.store(options.results, kind, row.name, result)
            failed = failed or bool(result.failures)
    print("\n".join(report.model_summary(contest.kind, results.load(options.results, kind))))
    if options.results.resolve() == compare.BENCH / "results":
        report.write(options.results, compare.ROOT / "docs")
    return int(failed)


if __name__ == "__main__":
    compare.run_command("bench/models.py", main)
