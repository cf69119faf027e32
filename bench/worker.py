"""Sides that cannot share a process: two builds, or torch before and after its first `enable`."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torchpool
from bench.problem import Problem
from bench.results import ROOT
from bench.timing import Timer

# Gives the timer of one side of a problem, which runs in the worker's process.
Worker = Callable[[Problem, str], Timer]


def serve() -> None:
    """Takes one turn for each request, and answers with its time."""
    if Path(torchpool.__file__).parents[1] != Path.cwd():
        sys.exit(f"{Path.cwd()} holds no torchpool: {torchpool.__file__} was imported")
    last = None
    timers: dict[str, Timer] = {}
    while sys.stdin.buffer.peek():
        problem, side, count = pickle.load(sys.stdin.buffer)
        if repr(problem) != last:
            last, timers = repr(problem), {}
        if side not in timers:
            timers |= problem.timers(side)
        seconds = timers[side](count)
        time.sleep(0.002)  # Until the threads have stopped spinning.
        print(seconds, flush=True)


@contextmanager
def start(checkout: Path = ROOT) -> Iterator[Worker]:
    """Starts a process with this benchmark and the torchpool that is built in `checkout`."""
    program = (
        f"import sys, torchpool; sys.path[0] = {str(ROOT)!r}; "
        "import bench.worker; bench.worker.serve()"
    )
    # By default idle threads spin for many milliseconds, on cores that the other process needs.
    # Once they sleep they must be bound, or two can wake on one core and wait for each other.
    environment = {"GOMP_SPINCOUNT": "10000", "OMP_PROC_BIND": "true", **os.environ}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, cwd=checkout, env=environment, **pipes) as process:

        def worker(problem: Problem, side: str) -> Timer:
            def take_turn(count: int) -> float:
                pickle.dump((problem, side, count), process.stdin)
                process.stdin.flush()
                if not (answer := process.stdout.readline()):
                    raise RuntimeError(f"the process in {checkout} has ended")
                return float(answer)

            return take_turn

        yield worker
