"""Runs cases in a process of their own, so that a crash or a hang is an outcome too."""

import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tools.fuzz.graphs import Fault, compare_graph
from tools.fuzz.mutations import convert_mutated

MOST_BYTES, MOST_SECONDS = 2**31, 30


JOBS: dict[str, Callable[[int, Path], str]] = {"mutated": convert_mutated, "graphs": compare_graph}


def work(job: str, cases: range, root: str, results: Connection) -> None:
    if sys.platform == "linux":  # other systems do not enforce it
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this daemon
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the runtimes log there
    results.send("ready")
    for number in cases:
        with tempfile.TemporaryDirectory(dir=root) as folder:
            try:
                results.send((JOBS[job](number, Path(folder)), None))
            except Fault as fault:
                results.send((fault.args[0], " ".join(fault.args[1].split())[:240]))
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                own = [each for each in frames if "site-packages" not in each.filename]
                trail = [f"{Path(each.filename).name}:{each.lineno}" for each in own[::-1]]
                detail = f"{' '.join(str(error).split())[:160]} (from {' '.join(trail[1:6])})"
                results.send((f"{type(error).__name__} at {trail[0]}", detail))


def outcomes(job: str, cases: range) -> Iterator[tuple[int, str, str | None]]:
    """Each case's number, its group and, if it failed, how. A lost worker is replaced."""
    context: Any = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
    context.set_forkserver_preload([__name__])  # so that a new worker need not import again
    while cases:
        with tempfile.TemporaryDirectory() as root:
            results, sender = context.Pipe(duplex=False)
            worker = context.Process(target=work, args=(job, cases, root, sender), daemon=True)
            worker.start()
            sender.close()
            results.recv()
            for number in cases:
                cases = cases[1:]
                try:
                    if not results.poll(MOST_SECONDS):
                        yield number, "Hang", f"no answer in {MOST_SECONDS} s"
                        break
                    group, detail = results.recv()
                    yield number, group, detail
                except EOFError:
                    worker.join()
                    yield number, "Crash", f"the process ended with status {worker.exitcode}"
                    break
            worker.kill()
            worker.join()
