"""The listed workloads on this checkout and on another built one, such as an earlier commit.

Two builds cannot share a process, so each runs this file as a server, and they take turns.
"""

import json
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import torch

from bench import workloads

BLOCK_SECONDS = 0.01


def _serve() -> None:
    """Answers each line, which names a call, with the time of that call."""
    last = call = None
    for line in sys.stdin:
        if line != last:
            fields, layout, has_backward, dtype = json.loads(last := line)
            workload = workloads.Workload(**fields)
            x, pool = workload.input(layout, getattr(torch, dtype), "cpu"), workload.pool()
            grad = torch.randn_like(workloads.outputs(pool(x))[0]) if has_backward else None
            call = workloads.bind(pool, x, grad)
        call(), call()
        start, count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < BLOCK_SECONDS:
            call()
            count += 1
        time.sleep(0.005)  # Lets the threads stop spinning.
        print(seconds / count, flush=True)


def _start(checkout: Path) -> subprocess.Popen[str]:
    # With -c, the working folder's own torchpool and bench are the ones imported.
    command = [sys.executable, "-c", Path(__file__).read_text()]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=checkout, stdin=pipe, stdout=pipe, text=True)


def run(options: Namespace) -> Iterator[dict[str, Any]]:
    with _start(Path(__file__).parents[1]) as ours, _start(options.against) as other:
        for workload, layout, name in product(
            workloads.load("workloads"), workloads.LAYOUTS, workloads.PASSES
        ):
            if not options.filter.search(workload.name):
                continue
            request = [asdict(workload), layout, name != workloads.PASSES[0], options.dtype]
            seconds: dict[str, list[float]] = {"ours": [], "other": []}
            for _ in range(options.rounds):
                for server, times in zip((ours, other), seconds.values(), strict=True):
                    print(json.dumps(request), file=server.stdin, flush=True)
                    times.append(float(server.stdout.readline()))
            medians = {key: float(f"{statistics.median(t):.4g}") for key, t in seconds.items()}
            yield {"name": workload.name, "layout": layout, "pass": name, "seconds": medians}


if __name__ == "__main__":
    _serve()
