"""Times a peer by the rules of internal/workload/measure.go. Change both together."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

SAMPLES_WANTED = 10
FEWEST_SAMPLES = 3
WARM_UP_SHARE = 4
LONG_RUN = 2  # A run of so many seconds is timed once.


@dataclass
class Trial:
    """A peer's work, with its operands. Turns count from 0 in each sample, and pick the inputs."""

    run: Callable[[int], object]
    wait: Callable[[], None] = lambda: None
    most_runs: int = 1 << 30
    repeats: int = 1  # how many times a run does the work

    def sample(self, runs: int) -> float:
        run = self.run
        self.wait()
        start = time.perf_counter()
        for turn in range(runs):
            run(turn)
        self.wait()
        return time.perf_counter() - start

    def measure(self, length: float) -> float:
        """Warms up, takes samples for about length seconds, and returns the median of one run."""
        runs, start = 1, time.perf_counter()
        while True:
            took = self.sample(runs)
            if runs == 1 and took >= max(LONG_RUN, length):
                return took / self.repeats
            if took < length / SAMPLES_WANTED and runs != self.most_runs:
                runs = min(2 * runs, self.most_runs)
            elif time.perf_counter() - start >= length / WARM_UP_SHARE:
                break
        samples: list[float] = []
        start = time.perf_counter()
        while len(samples) < FEWEST_SAMPLES or time.perf_counter() - start < length:
            samples.append(self.sample(runs) / runs / self.repeats)
        return statistics.median(samples)


def wait_until_idle() -> None:
    """Returns once this process's thread pools have stopped spinning, so that they take no core from the other side."""
    window, most_seconds = 0.03, 3
    for _ in range(int(most_seconds / window)):
        before = time.process_time()
        time.sleep(window)
        if time.process_time() - before < window / 10:
            return
    raise RuntimeError(f"its threads still spin after {most_seconds} s, and would slow the other side")
