"""Times random products and convolutions beside their peers, to find where tenon falls off a cliff."""

import argparse
import contextlib
import datetime
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import compare
import report
import results
from results import OURS, Swept
from rows import SWEEPS, Peer
from sides import Side, peer_environment

HELD_TO_AVX2 = {
    "TENON_ISA": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
TIMEOUT = 120


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/sweep.py", description=__doc__)
    add = parser.add_argument
    add("sweep", choices=SWEEPS, help="the device; avx2 is the CPU with both sides held to AVX2")
    add("positions", nargs="*", type=int, metavar="POSITION", help="time these shapes alone, and store nothing")
    add("--count", type=compare.count, default=300, help="how many shapes (default: 300)")
    add("--seed", type=compare.count, default=1, help="which shapes (default: 1)")
    add("--rounds", type=compare.count, default=3, help="turns for each side (default: 3)")
    add("--seconds", type=compare.positive, default=0.02, help="the length of a turn (default: 0.02)")
    add("--explain", action="store_true", help="print the time of each of tenon's algorithms too")
    add("--python", metavar="PATH", help="an interpreter that has the peers; nothing is installed")
    add("--sweeper", metavar="PATH", help="bench/sweeper, built; Go is not needed")
    add("--results", metavar="DIR", type=Path, default=compare.BENCH / "results", help="where results are kept (default: bench/results)")
    return parser.parse_intermixed_args(argv)


def require(side: Side) -> None:
    if side.failure:
        raise ValueError(f"{side.label} failed: {side.failure}")


class Sweep:
    """Each side keeps one process for all the shapes, which is frozen between its turns."""

    def __init__(self, options: argparse.Namespace, stack: contextlib.ExitStack) -> None:
        self.options, self.peers = options, SWEEPS[options.sweep]
        device, held = "cuda" if options.sweep == "cuda" else "cpu", HELD_TO_AVX2 if options.sweep == "avx2" else {}
        threads = 1 if device == "cuda" else compare.cores()
        self.setting = {"device": device, "threads": threads, "seconds": options.seconds, "frozen": True}
        flags = [f"-device={device}", f"-count={options.count}", f"-seed={options.seed}", f"-time={options.seconds:f}s"]
        sweeper = options.sweeper or compare.build("bench/sweeper")
        self.ours = Side(OURS, [sweeper, *flags, f"-explain={options.explain}"], os.environ | held, frozen=True)
        stack.callback(self.ours.close)
        worker = [options.python or compare.install_peers(), str(compare.BENCH / "worker.py")]
        self.workers: dict[str, Side] = {}
        for label in {peer.label for peers in self.peers.values() for peer in peers}:
            self.workers[label] = Side(label, worker, peer_environment(threads) | held, frozen=True)
            stack.callback(self.workers[label].close)
        self.ours.wait_until_ready(time.monotonic() + TIMEOUT)
        require(self.ours)
        self.hardware, self.shapes = self.ours.greeting["hardware"], self.ours.greeting["shapes"]

    def peers_of(self, shape: dict[str, Any]) -> list[Peer]:
        return [peer for peer in self.peers[shape["name"]] if shape["problem"].get("constant", True) or "packed" not in peer.source]

    def measure(self, position: int) -> Swept:
        shape = self.shapes[position]
        self.ours.prepare(str(position), TIMEOUT)
        sides = {OURS: self.ours}
        for peer in self.peers_of(shape):
            sides[peer.label] = self.workers[peer.label]
            sides[peer.label].prepare(json.dumps(self.setting | peer.request(shape["problem"])), TIMEOUT)
        for turn in range(self.options.rounds):
            for side in sides.values() if turn % 2 == 0 else reversed(sides.values()):
                side.measure(TIMEOUT)
                require(side)
        return Swept(shape["name"], shape["work"], self.ours.greeting["algorithm"], {label: side.times for label, side in sides.items()})

    def run(self) -> Iterator[Swept]:
        for position in self.options.positions or range(len(self.shapes)):
            found = self.measure(position)
            peer = found.peers()[0]
            times = f"{found.algorithm} {report.duration(found.seconds(OURS))}, {peer} {report.duration(found.seconds(peer))}"
            others = "".join(f"; {name} {report.duration(seconds)}" for name, seconds in self.ours.greeting["algorithms"].items())
            print(f"{position:3} {found.ratio():5.2f}  {found.work}: {times}{others}", flush=True)
            yield found


def main(argv: list[str]) -> None:
    options = parse_arguments(argv)
    if any(not 0 <= position < options.count for position in options.positions):
        raise ValueError(f"positions go from 0 to {options.count - 1}")
    with contextlib.ExitStack() as stack:
        sweep = Sweep(options, stack)
        shapes = list(sweep.run())
    if not options.positions:
        options.results.mkdir(parents=True, exist_ok=True)
        results.store_sweep(options.results, options.sweep, f"{sweep.hardware}, on {datetime.date.today()}, seed {options.seed}", shapes)
        if options.results.resolve() == compare.BENCH / "results":
            report.write(options.results, compare.ROOT / "docs")


if __name__ == "__main__":
    compare.run_command("bench/sweep.py", main)
