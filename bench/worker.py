"""One peer in a process of its own, so that its failure and its threads touch no other.

It answers as `tenon bench --paced --json` does: one line once it is ready, and
one with a time for each empty line of input. Any other line is a new request.
"""

import contextlib
import fcntl
import importlib
import itertools
import json
import os
import sys
from typing import Any

from peers import Setting
from timing import Trial, wait_until_idle


def prepare(request: dict[str, Any]) -> tuple[Trial, dict[str, str]]:
    module_name, function = request["source"].split(".")
    module = importlib.import_module("peers." + module_name)
    setting = Setting(request["device"], request["threads"])
    if hasattr(module, "configure"):
        module.configure(setting)
    with contextlib.ExitStack() as stack:
        if request.get("lock"):  # cuDNN times its algorithms on the first call, and needs the GPU to itself.
            fcntl.flock(stack.enter_context(open(request["lock"], "w")), fcntl.LOCK_EX)
        trial: Trial = getattr(module, function)(setting, request["problem"], **request["options"])
        trial.sample(2)
    return trial, module.versions()


def main() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Libraries print what they like.
    for line in itertools.chain(sys.argv[1:], sys.stdin):
        if line.strip():
            request = json.loads(line)
            trial, versions = prepare(request)
            answer: dict[str, object] = {"versions": versions}
        else:
            answer = {"seconds": trial.measure(request["seconds"])}
        if not request.get("frozen"):
            wait_until_idle()
        print(json.dumps(answer), file=answers, flush=True)
    os._exit(0)  # Unloading PyTorch takes seconds.


if __name__ == "__main__":
    main()
