"""Times the rows for many cores, and some workloads at each number of threads, and rewrites their table and chart in docs/performance.md.

Everything prepares at once, and then every process but the one that is timed is stopped.
"""

import argparse
import contextlib
import dataclasses
import json
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from pathlib import Path

import compare
import models
import report
import results
from model_rows import ModelRow
from rows import Peer
from server_rows import CURVES, MODEL_PEER, SERVER_GROUPS, KernelRow, ServerRow, SharedRow
from sides import Contestant, Crowd, Side, peer_environment

# A row that has been started. Calling it takes the turns.
Started = Callable[[], results.Result]
# Requests that run at once are slow, as each has one thread, so their turns are so many times as long.
SHARED_TURN = 5


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog="The exit code is 1 if an answer is wrong or a side fails.")
    add = parser.add_argument
    add("models", metavar="FOLDER", type=Path, help="the folder of the models, as for models.py")
    add("patterns", nargs="*", metavar="PATTERN", help="shell patterns for rows; a curve is called 'curve-WORKLOAD' (default: all)")
    compare.add_common_arguments(parser)
    add("--pause", action="store_true", help="once all is prepared, wait for a line of input")
    parser.set_defaults(device="cpu")
    return parser.parse_intermixed_args(argv)


class ServerContest(models.ModelContest):
    def __init__(self, options: argparse.Namespace, scratch: Path, stack: contextlib.ExitStack) -> None:
        super().__init__(argparse.Namespace(**vars(options) | {"patterns": []}), scratch)
        if self.kind != "cpu":
            raise ValueError("these rows are for the CPU")
        self.stack = stack
        self.workloads = {w["name"]: w for w in compare.ask(self.tenon, "bench", "--list", "--device=cpu")}
        self.preparing: list[Side] = []
        self.unchecked: list[tuple[ModelRow, Side]] = []
        self.workers: dict[object, Side] = {}

    def own(self, side: Side, preparing: bool = True) -> Side:
        side.frozen = True
        self.stack.callback(side.close)
        self.preparing += [side] * preparing
        return side

    def start_workload(self, name: str, threads: int) -> Side:
        flags = ["--device=cpu", f"--threads={threads}", f"--tune={self.options.tune}", f"--time={self.seconds:f}s"]
        return self.own(Side(name, [self.tenon, "bench", name, "--paced", "--json", *flags]))

    def request(self, peer: Peer, problem: object, threads: int) -> str:
        return json.dumps(peer.request(problem) | {"device": "cpu", "threads": threads, "seconds": self.seconds, "frozen": True})

    def start_peer(self, peer: Peer, request: str, threads: int) -> Side:
        command = [self.python, str(compare.BENCH / "worker.py"), *filter(None, [request])]
        return self.own(Side(peer.label, command, peer_environment(threads) | peer.environment))

    def start_kernel(self, row: KernelRow) -> Started:
        """Importing PyTorch takes seconds, so rows share its processes. A peer that compiles has its own, and does that ahead."""
        workload, threads = self.workloads[row.workload], row.threads or self.options.threads
        ours, requests = self.start_workload(row.workload, threads), {}
        for position, peer in enumerate(row.peers):
            request = self.request(peer, workload["problem"], threads)
            alike = sum(other.environment == peer.environment for other in row.peers[:position])
            key = (row, peer.label) if peer.compiles else (threads, alike, *peer.environment.items())
            if key not in self.workers:
                self.workers[key] = self.start_peer(peer, request, threads)
            requests[key] = peer, request

        def run() -> results.Result:
            for key, (peer, request) in requests.items():
                if peer.compiles:
                    continue
                if self.workers[key].failure:  # That was on another row.
                    self.workers[key] = self.start_peer(peer, "", threads)
                self.workers[key].label = peer.label
                self.workers[key].prepare(request, self.options.timeout)
            return self.compare(ours, [self.workers[key] for key in requests], workload["work"])

        return run

    def start_model(self, row: ModelRow) -> Started:
        ours = self.own(self.start_tenon(row), preparing=False)
        self.unchecked.append((row, ours))
        problem = {"name": row.name, "model": self.file(row.name, "onnx"), "inputs": self.file(row.name, "npz")}
        peer = self.start_peer(MODEL_PEER, self.request(MODEL_PEER, problem, self.options.threads), self.options.threads)
        return lambda: dataclasses.replace(self.compare(ours, [peer], row.work), peer_error=ours.greeting.get("peer_error"))

    def start_shared(self, row: SharedRow) -> Started:
        threads, command = self.options.threads, [*self.run_command(row.model), f"--paced={SHARED_TURN * self.seconds:f}s"]
        ours = self.own(Side(row.name, [*command, f"--callers={threads}", f"--output={self.outputs(row.model)}"]), preparing=False)
        self.unchecked.append((row.model, ours))
        crowd = Crowd(f"{threads} processes of ours", [self.own(Side(row.name, [*command, "--threads=1"])) for _ in range(threads)])
        return lambda: self.compare(ours, [crowd], f"{row.model.work}, from {threads} goroutines")

    def start(self, row: ServerRow) -> Started:
        match row:
            case KernelRow():
                return self.start_kernel(row)
            case ModelRow():
                return self.start_model(row)
            case SharedRow():
                return self.start_shared(row)

    def start_curve(self, name: str) -> Started:
        """The result has each number of threads as a side."""
        most = self.options.threads
        sides = {str(threads): self.start_workload(name, threads) for threads in sorted({most, *(1 << power for power in range(most.bit_length()))})}

        def run() -> results.Result:
            self.take_turns(list(sides.values()), [])
            times = {threads: side.times for threads, side in sides.items() if not side.failure}
            failures = {threads: side.failure for threads, side in sides.items() if side.failure}
            return dataclasses.replace(self.result(sides[str(most)], [], self.workloads[name]["work"]), times=times, failures=failures)

        return run

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + self.options.timeout
        models.side_by_side(lambda entry: self.check(*entry), self.unchecked)
        for side in self.preparing:
            side.wait_until_ready(deadline)
            if not side.greeting.get("correct", True):
                side.failure = side.last_words()

    def compare(self, ours: Side, peers: Sequence[Contestant], work: str) -> results.Result:
        self.take_turns([ours], peers)
        return self.result(ours, peers, work)


def main(argv: list[str]) -> int:
    options, failed = parse_arguments(argv), False
    names = [*(row.name for group in SERVER_GROUPS for row in group.rows), *(f"curve-{name}" for name in CURVES)]
    if unknown := [pattern for pattern in options.patterns if not any(fnmatch(name, pattern) for name in names)]:
        raise ValueError(f"no row matches {', '.join(unknown)}; they are {'; '.join(names)}")
    chosen = {name for name in names if any(fnmatch(name, pattern) for pattern in options.patterns or ["*"])}
    rows = [(group, row) for group in SERVER_GROUPS for row in group.rows if row.name in chosen]
    options.results.mkdir(parents=True, exist_ok=True)
    for kind in ("server", "curves"):  # A damaged file is better found before the timing.
        results.load(options.results, kind)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        contest, begin = ServerContest(options, Path(scratch), stack), time.monotonic()
        contest.make_files([row.model if isinstance(row, SharedRow) else row for _, row in rows if not isinstance(row, KernelRow)])
        started = [(group, row.name, contest.start(row)) for group, row in rows]
        curves = {name: contest.start_curve(name) for name in CURVES if f"curve-{name}" in chosen}
        contest.wait_until_ready()
        print(f"{contest.hardware}: prepared in {time.monotonic() - begin:.0f} s", flush=True)
        if options.pause:
            sys.stdin.readline()
        for group, name, run in started:
            result = run()
            compare.print_result(name, result, group.targets)
            results.store(options.results, "server", name, result)
            failed = failed or bool(result.failures)
        for name, run in curves.items():
            result = run()
            print(f"{name}: " + ", ".join(f"{speed:.2f} at {threads}" for threads, speed in report.speedups(result).items()), flush=True)
            results.store(options.results, "curves", name, result)
            failed = failed or bool(result.failures)
    print("\n".join(report.group_summary("Group", SERVER_GROUPS, results.load(options.results, "server"))))
    if options.results.resolve() == compare.BENCH / "results":
        report.write(options.results, compare.ROOT / "docs")
    return int(failed)


if __name__ == "__main__":
    compare.run_command("bench/server.py", main)
