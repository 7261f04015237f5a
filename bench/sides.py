"""The processes that take turns: tenon, and each of a row's peers."""

import abc
import contextlib
import json
import os
import queue
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

# These override OpenBLAS's own detection, and would hold it back.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def peer_environment(threads: int) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in UNSET}
    return {
        # A pool of compilers would import PyTorch again in each, and go on starting during the timing.
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # glibc then reuses large blocks, as tenon's pool does, and spares the peer their page faults.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(1 << 33),
        **kept,
        **dict.fromkeys(THREAD_VARIABLES, str(threads)),
    }


class Contestant(abc.ABC):
    """What takes turns. Once it has failed, failure says why."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.failure = ""
        self.times: list[float] = []
        self.greeting: dict[str, Any] = {}

    @abc.abstractmethod
    def measure(self, timeout: float) -> None:
        """Takes a turn, and adds its seconds to times."""

    @abc.abstractmethod
    def log(self) -> str:
        """Returns what it has written of its errors."""


class Side(Contestant):
    """A process that prepares and then measures on request.

    A frozen one is stopped after each answer, which is quicker than waiting for its threads to stop spinning.
    """

    def __init__(self, label: str, command: list[str], environment: dict[str, str] | None = None, frozen: bool = False) -> None:
        super().__init__(label)
        self.frozen = frozen
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - close() closes it.
        self._lines: queue.Queue[bytes] = queue.Queue()
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log, env=environment, start_new_session=True)
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            for line in output:
                self._lines.put(line)
        self._lines.put(b"")

    def _answer(self, deadline: float) -> dict[str, Any]:
        try:
            if line := self._lines.get(timeout=max(deadline - time.monotonic(), 0.01)):
                if self.frozen:
                    self._process.send_signal(signal.SIGSTOP)
                return dict(json.loads(line))
            self.failure = self.last_words()
        except queue.Empty:
            self.failure = "it gave no answer in time (see --timeout)"
        self._kill()
        return {}

    def last_words(self) -> str:
        """Lets the process end, and returns the line of its errors that says most."""
        assert self._process.stdin
        self._process.send_signal(signal.SIGCONT)
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            self._process.stdin.close()
            self._process.wait(5)
        lines = [line for line in self.log().splitlines() if line.strip()]
        errors = [line for line in lines if "Error: " in line and not line.startswith(" ")]
        return (errors or lines or [f"it ended with the status {self._process.returncode}"])[-1][:300]

    def log(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def wait_until_ready(self, deadline: float) -> None:
        self.greeting = self._answer(deadline)

    def _ask(self, line: str, timeout: float) -> dict[str, Any]:
        if self.failure:
            return {}
        assert self._process.stdin
        self._process.send_signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # The missing answer reports it.
            os.write(self._process.stdin.fileno(), f"{line}\n".encode())
        return self._answer(time.monotonic() + timeout)

    def prepare(self, request: str, timeout: float) -> None:
        """Moves on to another problem."""
        self.greeting, self.times = self._ask(request, timeout), []

    def measure(self, timeout: float) -> None:
        if answer := self._ask("", timeout):
            self.times.append(answer["seconds"])

    def _kill(self) -> None:
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with any compiler that it started
            self._process.wait()

    def close(self) -> None:
        assert self._process.stdin
        self._kill()
        self._process.stdin.close()
        self._log.close()


class Crowd(Contestant):
    """Processes that take their turns at once. Its time is the harmonic mean of theirs, which gives their total rate."""

    def __init__(self, label: str, members: list[Side]) -> None:
        super().__init__(label)
        self.members = members

    def measure(self, timeout: float) -> None:
        with ThreadPoolExecutor(len(self.members)) as pool:
            list(pool.map(lambda member: member.measure(timeout), self.members))
        self.failure = next((member.failure for member in self.members if member.failure), "")
        if not self.failure:
            self.times.append(statistics.harmonic_mean([member.times[-1] for member in self.members]))

    def log(self) -> str:
        return next((member.log() for member in self.members if member.failure), "")
