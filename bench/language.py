"""Times language models beside llama.cpp, stores the results, and rewrites their tables in docs/performance.md."""

import argparse
import datetime
import json
import subprocess
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import compare
import report
import results
from language_rows import H200_PEER, H200_VERSION, LANGUAGE_TABLES, LanguageRow
from results import OURS, Result


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog="The exit code is 1 if a file is missing or a side fails.")
    add = parser.add_argument
    add("models", metavar="FOLDER", type=Path, help="the folder of GGUF files, with the names in bench/language_rows.py")
    add("patterns", nargs="*", metavar="PATTERN", help="shell patterns for rows, such as '1b-*-generate' (default: all)")
    add("--device", default="cpu", choices=LANGUAGE_TABLES, help="cuda is compared with llama.cpp's known rates on an H200 (default: cpu)")
    add("--llama-bench", metavar="PATH", help="llama.cpp's llama-bench, built for this machine; the CPU needs it")
    add("--tenon", metavar="PATH", help="a built tenon command; Go is not needed")
    add("--threads", type=compare.count, default=compare.cores(), help="CPU threads for both sides (default: every core)")
    add("--rounds", type=compare.count, help="turns for each side (default: 3, or 1 on a GPU)")
    add("--repeats", type=compare.count, help="timed repetitions in a turn, after the warm-up (default: 1, or 5 on a GPU)")
    add("--timeout", type=compare.positive, default=600, help="seconds that a turn may take (default: 600)")
    add("--results", metavar="DIR", type=Path, help="keep the results there, and leave the page alone (default: bench/results)")
    options = parser.parse_intermixed_args(argv)
    on_gpu = options.device == "cuda"
    if not on_gpu and not options.llama_bench:
        parser.error("the CPU's rows need --llama-bench")
    options.rounds, options.repeats = options.rounds or (1 if on_gpu else 3), options.repeats or (5 if on_gpu else 1)
    return options


class Race:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.tenon = options, options.tenon or compare.build("cmd/tenon")
        (info,) = compare.ask(self.tenon, "info")
        self.hardware = next((d["description"] for d in info["devices"] if d["name"].startswith(options.device)), "")
        if options.device == "cuda" and "H200" not in self.hardware:
            raise ValueError(f"llama.cpp's rates are those of an H200, and the GPU here is {self.hardware or 'missing'}")
        if options.device == "cpu":
            self.hardware = f"{self.hardware.rpartition(', ')[0]}, {options.threads} threads"
        self.versions = {"tenon": info["version"], "Go": info["go"].removeprefix("go"), "llama.cpp": H200_VERSION}

    def answer(self, *command: object) -> dict[str, float]:
        done = subprocess.run([str(word) for word in command], capture_output=True, timeout=self.options.timeout, check=False)
        if done.returncode != 0:
            raise ValueError(f"{command[0]} failed: {done.stderr.decode(errors='replace').strip()[-300:]}")
        return dict(json.loads(done.stdout))

    def ours(self, file: Path, parts: list[LanguageRow]) -> Iterator[float]:
        """Yields the rate of each part, all from one load of the model."""
        o, sizes = self.options, {"prompt": 0, "generate": 0} | {row.part: row.tokens for row in parts}
        flags = sizes | {"depth": parts[0].depth, "streams": parts[0].streams, "repeats": o.repeats, "device": o.device, "threads": o.threads}
        rates = self.answer(self.tenon, "bench", "--model", file, "--json", *(f"--{name}={value}" for name, value in flags.items()))
        yield from (rates[f"{row.part}_tokens_per_second"] for row in parts)

    def theirs(self, file: Path, row: LanguageRow, flash: str) -> float:
        o, (prompt, generate) = self.options, (row.tokens, 0) if row.part == "prompt" else (0, row.tokens)
        flags = ["-p", prompt, "-n", generate, "-d", row.depth, "-r", o.repeats, "-t", o.threads, "-ngl", 0, "-fa", flash, "-o", "jsonl"]
        found = self.answer(o.llama_bench, "-m", file, *flags)
        self.versions["llama.cpp"] = str(found["build_commit"])
        return found["avg_ts"]

    def run(self, parts: list[LanguageRow]) -> list[Result]:
        """Times the rows that differ only in their part. The sides take turns, in an order that reverses each round."""
        file = self.options.models / f"{parts[0].file}.gguf"
        times: list[dict[str, list[float]]] = [{} for _ in parts]
        sides = {OURS: ""} | ({f"llama.cpp, flash attention {f}": f for f in ("on", "off")} if self.options.device == "cpu" else {H200_PEER: ""})
        order = list(sides)
        order.insert(len(order) // 2, order.pop(0))  # In the middle, tenon is next to both of the others.
        for turn in range(self.options.rounds):
            for label in reversed(order) if turn % 2 else order:
                rates = self.ours(file, parts) if label == OURS else (row.peer_rate or self.theirs(file, row, sides[label]) for row in parts)
                for found, rate in zip(times, rates, strict=True):
                    found.setdefault(label, []).append(1 / rate)
        today = datetime.date.today().isoformat()
        return [Result(row.work, self.hardware, self.versions, today, "heuristic", "", None, t, {}) for row, t in zip(parts, times, strict=True)]


def main(argv: list[str]) -> int:
    options = parse_arguments(argv)
    folder, kind, table = options.results or compare.BENCH / "results", f"language-{options.device}", LANGUAGE_TABLES[options.device]
    runs: dict[tuple[str, int, int], list[LanguageRow]] = {}
    for row in table:
        if any(fnmatch(row.name, pattern) for pattern in options.patterns or ["*"]):
            runs.setdefault((row.file, row.depth, row.streams), []).append(row)
    if not runs:
        raise ValueError(f"no row matches; they are {', '.join(row.name for row in table)}")
    if missing := sorted({f"{file}.gguf" for file, _, _ in runs if not (options.models / f"{file}.gguf").exists()}):
        raise ValueError(f"{options.models} lacks {', '.join(missing)}")
    folder.mkdir(parents=True, exist_ok=True)
    results.load(folder, kind)  # A damaged file is better found before the timing.
    race, failed = Race(options), False
    for parts in runs.values():
        try:
            measured = race.run(parts)
        except (ValueError, subprocess.TimeoutExpired) as error:
            print(f"{', '.join(row.name for row in parts)}: {error}", file=sys.stderr)
            failed = True
            continue
        for row, result in zip(parts, measured, strict=True):
            print(report.language_row(row, result), flush=True)
            results.store(folder, kind, row.name, result)
    if not options.results:
        report.write(folder, compare.ROOT / "docs")
    return int(failed)


if __name__ == "__main__":
    compare.run_command("bench/language.py", main)
