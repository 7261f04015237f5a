"""Times tenon and its peers in turns, stores the results, and rewrites the tables of docs/performance.md."""

import argparse
import contextlib
import datetime
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import report
import results
from rows import TABLES, VARIANTS, WITHOUT_PEERS, Peer, Row, with_variants
from sides import Contestant, Side, peer_environment

BENCH = Path(__file__).resolve().parent
ROOT = BENCH.parent

# A peer that is so many times slower in the first round sits out the others.
HOPELESS = 20

# A row as `tenon bench --list --json` gives it.
Workload = dict[str, Any]


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def count(text: str) -> int:
    return int(positive(str(int(text))))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")
    add("--rounds", type=count, help="turns for each side (default: 15, or 3 on a GPU)")
    add("--seconds", type=positive, help="the length of a turn (default: 0.1, or 0.2 on a GPU)")
    add("--threads", type=count, default=cores(), help="CPU threads for every side (default: every core)")
    add("--tune", default="heuristic", choices=("heuristic", "timed", "exhaustive"), help="tenon's tuning (default: heuristic)")
    add("--timeout", type=positive, default=300, help="seconds that a side may take to prepare or answer (default: 300)")
    add("--python", metavar="PATH", help="an interpreter that has the peers; nothing is installed")
    add("--tenon", metavar="PATH", help="a built tenon command; Go is not needed")
    add("--results", metavar="DIR", type=Path, default=BENCH / "results", help="where results are kept (default: bench/results)")


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=__doc__,
        epilog="The exit code is 1 if a result is wrong or a side fails. A missed floor is only marked.",
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="rows, as for `tenon bench` (default: all)")
    add_common_arguments(parser)
    add("--docs", metavar="DIR", type=Path, help="where performance.md is rewritten (default: docs, unless rows are run into other --results)")
    add("--report-only", action="store_true", help="run nothing, and rewrite the tables and the chart from the stored results")
    return parser.parse_intermixed_args(argv)


def install_peers() -> str:
    environment, requirements = BENCH / ".venv", BENCH / "requirements.txt"
    python, installed = environment / "bin" / "python", environment / "installed.txt"
    if not (python.exists() and installed.exists() and installed.read_bytes() == requirements.read_bytes()):
        subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "--requirement", requirements], check=True)
        installed.write_bytes(requirements.read_bytes())
    return str(python)


def build(command: str) -> str:
    binary = ROOT / "build" / Path(command).name
    subprocess.run(["go", "build", "-o", binary, f"./{command}"], cwd=ROOT, env=os.environ | {"CGO_ENABLED": "0"}, check=True)
    return str(binary)


def ask(*command: str) -> list[dict[str, Any]]:
    output = subprocess.run([*command, "--json"], stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


class Contest:
    """The device, and the turns that tenon and its peers take on it."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.tenon = options.tenon or build("cmd/tenon")
        os.environ["GOMAXPROCS"] = str(options.threads)  # so that `tenon info` describes what is timed
        (info,) = ask(self.tenon, "info")
        hardware = {device["name"]: device["description"] for device in info["devices"]}
        self.device = {"auto": "cuda:0" if "cuda:0" in hardware else "cpu", "cuda": "cuda:0"}.get(options.device, options.device)
        if self.device not in hardware:
            sys.exit(f"bench/run: there is no device {options.device}, only {', '.join(hardware)}. {info.get('gpu_unavailable', '')}")
        self.kind, self.hardware = self.device.partition(":")[0], hardware[self.device]
        on_gpu = self.kind == "cuda"
        self.rounds = options.rounds or (3 if on_gpu else 15)
        self.seconds = options.seconds or (0.2 if on_gpu else 0.1)
        self.versions = {"tenon": info["version"], "Go": info["go"].removeprefix("go")}
        self.versions |= {lib["name"]: lib["version"] for lib in info["libraries"] if on_gpu and "version" in lib}
        self.python = options.python or ""

    def start_worker(self, peer: Peer, problem: object) -> Side:
        on_gpu = self.kind == "cuda"
        threads = 1 if on_gpu else self.options.threads
        request = peer.request(problem) | {"device": self.device, "threads": threads, "seconds": self.seconds}
        if on_gpu and not peer.compiles:
            request["lock"] = str(self.scratch / "gpu.lock")
        return Side(peer.label, [self.python, str(BENCH / "worker.py"), json.dumps(request)], peer_environment(threads) | peer.environment)

    def take_turns(self, ours: Sequence[Contestant], peers: Sequence[Contestant]) -> None:
        sides = [*ours, *peers]
        for turn in range(0 if all(side.failure for side in ours) else self.rounds):
            for side in sides if turn % 2 == 0 else reversed(sides):
                if not (side in peers and side.times and ours[0].times and side.times[0] > HOPELESS * ours[0].times[0]):
                    side.measure(self.options.timeout)
        for side in sides:
            if side.failure and side.log():
                print(f"{ours[0].label}: {side.label} failed:\n{side.log()[-1200:]}", file=sys.stderr)

    def result(self, ours: Side, peers: Sequence[Contestant], work: str) -> results.Result:
        sides = {results.OURS: ours} | {peer.label: peer for peer in peers}
        return results.Result(
            work=work,
            hardware=self.hardware,
            versions=self.versions | {name: version for peer in peers for name, version in peer.greeting.get("versions", {}).items()},
            date=datetime.date.today().isoformat(),
            tuning=self.options.tune,
            algorithm=ours.greeting.get("algorithm", ""),
            error=ours.greeting.get("error"),
            times={label: side.times for label, side in sides.items() if side.times and not side.failure},
            failures={label: side.failure for label, side in sides.items() if side.failure},
        )


class Comparison(Contest):
    """The rows of `tenon bench`."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        super().__init__(options, scratch)
        listing = (self.tenon, "bench", "--list", "--device", self.device)
        self.work = {w["name"]: w["work"] for w in ask(*listing)}
        variants = {variant.name for variant in VARIANTS.values()}
        self.workloads = [w for w in ask(*listing, *options.patterns) if w["name"] not in {*variants, *WITHOUT_PEERS}]
        if not self.workloads:
            sys.exit("bench/run: those rows run beside the rows that they vary: name those")
        if unknown := [w["name"] for w in self.workloads if w["name"] not in TABLES[self.kind]]:
            sys.exit(f"bench/run: bench/rows.py has no peers for {', '.join(unknown)}")
        self.python = self.python or install_peers()

    def peers(self, workload: Workload) -> tuple[Peer, ...]:
        return TABLES[self.kind][workload["name"]].peers

    def start_tenon(self, label: str, name: str, environment: dict[str, str] | None = None) -> Side:
        flags = [f"--device={self.device}", f"--threads={self.options.threads}", f"--tune={self.options.tune}", f"--time={self.seconds:f}s"]
        return Side(label, [self.tenon, "bench", name, "--paced", "--json", *flags], os.environ | (environment or {}))

    def start_peer(self, peer: Peer, workload: Workload) -> Side:
        if peer.source.startswith("tenon."):
            return self.start_tenon(peer.label, peer.source.removeprefix("tenon."))
        return self.start_worker(peer, workload["problem"])

    def waves(self) -> Iterator[list[Workload]]:
        """Groups the rows that prepare at once. On a GPU the cores are free, so each peer gets one for its imports and compiling."""
        room = cores() if self.kind == "cuda" else 0
        wave: list[Workload] = []
        for workload in self.workloads:
            if wave and sum(len(self.peers(w)) for w in [*wave, workload]) > room:
                yield wave
                wave = []
            wave.append(workload)
        yield wave

    def run(self) -> Generator[tuple[str, results.Result], None, None]:
        if self.options.tune != "heuristic":  # Tuning beside processes that are starting would pick badly.
            flags = [f"--device={self.device}", f"--threads={self.options.threads}", f"--mode={self.options.tune}"]
            subprocess.run([self.tenon, "tune", *flags, *(w["name"] for w in self.workloads)], stdout=subprocess.DEVNULL, check=True)
        for wave in self.waves():
            started: list[Side] = []
            try:
                begin, rows = time.monotonic(), []
                for workload in wave:
                    first, name = len(started), workload["name"]
                    started.append(self.start_tenon(name, name))
                    if variant := VARIANTS.get(name):
                        started.append(self.start_tenon(variant.name, variant.workload, variant.environment))
                    ours = started[first:]
                    started.extend(self.start_peer(peer, workload) for peer in self.peers(workload))
                    rows.append((ours, started[first + len(ours) :]))
                for side in started:  # Nothing is timed while anything prepares.
                    side.wait_until_ready(begin + self.options.timeout)
                if len(wave) > 1:
                    print(f"prepared {len(wave)} rows in {time.monotonic() - begin:.0f} s", flush=True)
                for ours, peers in rows:
                    for side in ours:
                        if side.greeting and not side.greeting["correct"]:
                            side.failure = side.last_words()
                    self.take_turns(ours, peers)
                    for side in ours:
                        yield side.label, self.result(side, peers, self.work.get(side.label, "the same"))
            finally:
                with ThreadPoolExecutor(max(len(started), 1)) as pool:
                    list(pool.map(Side.close, started))


def print_result(name: str, result: results.Result, row: Row) -> None:
    ratio = result.ratio()
    verdict = "no ratio" if ratio is None else f"{ratio:.2f}, floor {report.target(row.floor, row)}" + " MISSED" * row.misses(ratio)
    print(f"{name}: {verdict}")
    for label, times in result.times.items():
        detail = "  " + "; ".join(filter(None, (result.algorithm, f"error {report.distance(result)}"))) if label == results.OURS else ""
        print(f"  {label:32}{report.duration(statistics.median(times)):>10}{detail}")
    for label, failure in result.failures.items():
        print(f"  {label:32}    FAILED  {failure}")
    sys.stdout.flush()


def main(argv: list[str]) -> int:
    options = parse_arguments(argv)
    docs = options.docs or (ROOT / "docs" if options.report_only or options.results.resolve() == BENCH / "results" else None)
    failed = False
    if options.report_only:
        if not any(results.load(options.results, kind) for kind in TABLES):
            sys.exit(f"bench/run: {options.results} holds no results")
    else:
        with tempfile.TemporaryDirectory() as scratch:
            comparison = Comparison(options, Path(scratch))
            options.results.mkdir(parents=True, exist_ok=True)
            results.load(options.results, comparison.kind)  # A damaged file is better found before the timing.
            print(f"{comparison.device}: {comparison.hardware}", flush=True)
            with contextlib.closing(comparison.run()) as rows:
                for name, result in rows:
                    print_result(name, result, with_variants(comparison.kind)[name])
                    results.store(options.results, comparison.kind, name, result)
                    failed = failed or bool(result.failures)
    if docs:
        report.write(options.results, docs)
    return int(failed)


def run_command(name: str, command: Callable[[list[str]], int | None]) -> None:
    """Runs a script's main function, and turns its failures into a message and an exit code."""
    try:
        sys.exit(command(sys.argv[1:]))
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    run_command("bench/run", main)
