"""Times whole ONNX files beside the peers, checks the answers, stores the results, and rewrites their tables in docs/performance.md."""

import argparse
import contextlib
import dataclasses
import json
import os
import subprocess
import tempfile
import time
from fnmatch import fnmatch
from pathlib import Path

import compare
import report
import results
from model_rows import MODEL_GROUPS, Group, ModelRow
from sides import Side

# The bounds on the relative L2 distance from ONNX Runtime's float32 outputs.
BOUND, SOUND_BOUND, HALF_BOUND = 1e-4, 1e-2, 2e-2
# A quantised model may be so many times as far from its original as it is in ONNX Runtime.
QUANTIZED_ALLOWANCE = 1.3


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

    def file(self, name: str, ending: str) -> str:
        return str(self.options.models / f"{name}.{ending}")

    def make_files(self) -> None:
        needed = dict.fromkeys(name for _, row in self.rows for name in (row.original, row.name) if name)
        if missing := [name for name in needed if not Path(self.file(name, "onnx")).exists()]:
            subprocess.run([self.python, compare.BENCH / "model_files.py", self.options.models, *missing], check=True)

    def start_tenon(self, row: ModelRow, outputs: Path, environment: dict[str, str]) -> Side:
        o = self.options
        flags = [f"--device={self.device}", f"--threads={o.threads}", f"--tune={o.tune}", f"--paced={self.seconds:f}s", f"--output={outputs}"]
        flags += ["--half", "--on-device"] * (self.kind == "cuda")
        command = [self.tenon, "run", self.file(row.name, "onnx"), "--input", self.file(row.name, "npz"), "--json", *flags]
        return Side(row.name, command, os.environ | environment)

    def check(self, row: ModelRow, ours: Side, outputs: Path) -> None:
        """Adds the distances to tenon's greeting, and fails it if its answer is wrong."""
        script = compare.BENCH / "model_check.py"
        found = json.loads(subprocess.check_output([self.python, script, self.options.models, row.name, outputs, self.tenon]))
        ours.greeting |= found
        if row.original:
            bound = QUANTIZED_ALLOWANCE * found["peer_error"]
        else:
            bound = HALF_BOUND if self.kind == "cuda" else SOUND_BOUND if row.sound else BOUND
        if not found["error"] <= bound:
            ours.failure = f"wrong result: its distance is {found['error']:.3g}, over the bound of {bound:.3g}"

    def run(self, group: Group, row: ModelRow) -> results.Result:
        on_gpu, outputs = self.kind == "cuda", self.scratch / "outputs.npz"
        with contextlib.ExitStack() as stack:
            # tenon starts alone, and on a GPU with an empty cache, as its first answer is timed too.
            ours = self.start_tenon(row, outputs, {"TENON_CACHE": str(self.scratch / row.name)} if on_gpu else {})
            stack.callback(ours.close)
            ours.wait_until_ready(time.monotonic() + self.options.timeout)
            problem = {"name": row.name, "model": self.file(row.name, "onnx"), "inputs": self.file(row.name, "npz")}
            peers = [stack.enter_context(contextlib.closing(self.start_worker(peer, problem))) for peer in group.peers if not ours.failure]
            if not ours.failure:
                self.check(row, ours, outputs)
            deadline = time.monotonic() + self.options.timeout
            for peer in peers:
                peer.wait_until_ready(deadline)
            self.take_turns([ours], peers)
            first = ours.greeting["load_seconds"] + ours.greeting["first_seconds"] if on_gpu and ours.greeting else None
            return dataclasses.replace(self.result(ours, peers, row.work), peer_error=ours.greeting.get("peer_error"), first_answer=first)


def main(argv: list[str]) -> int:
    options, failed = parse_arguments(argv), False
    with tempfile.TemporaryDirectory() as scratch:
        contest = ModelContest(options, Path(scratch))
        kind = f"models-{contest.kind}"
        options.results.mkdir(parents=True, exist_ok=True)
        results.load(options.results, kind)  # A damaged file is better found before the timing.
        contest.make_files()
        print(f"{contest.device}: {contest.hardware}", flush=True)
        for group, row in contest.rows:
            result = contest.run(group, row)
            compare.print_result(row.name, result, group.targets)
            results.store(options.results, kind, row.name, result)
            failed = failed or bool(result.failures)
    print("\n".join(report.model_summary(contest.kind, results.load(options.results, kind))))
    if options.results.resolve() == compare.BENCH / "results":
        report.write(options.results, compare.ROOT / "docs")
    return int(failed)


if __name__ == "__main__":
    compare.run_command("bench/models.py", main)
