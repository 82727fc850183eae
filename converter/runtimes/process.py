"""The parent's end of the child process. The requests are the methods of `worker.Worker`."""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any, Self

from schemas import limits

WORKER = Path(__file__).with_name("worker.py")
PYTHON = (sys.executable, "-P", str(Path(__file__).with_name("exit_with_parent.py")))
QUOTED_BYTES = 600  # of the child's output, after a crash


class RuntimeFailure(Exception):
    """A runtime refused a request. The caller knows whose fault that is."""


class Crashed(RuntimeFailure):
    """The child process died."""


class WorkerProcess:
    """Starts without waiting, so the child's imports overlap with whatever the parent does next."""

    def __init__(self) -> None:
        # The worker is a script that needs none of our packages, so no user's file can shadow them.
        search_path = os.pathsep.join(str(entry) for entry in sys.path if entry)
        with contextlib.ExitStack() as stack:
            self._log = stack.enter_context(tempfile.TemporaryFile())
            self._process = subprocess.Popen(
                [*PYTHON, str(WORKER)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                # The worker never uses numpy's BLAS, whose threads are slow to start.
                env={**os.environ, "PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"},
            )
            stack.enter_context(self._process)
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, request: str, *arguments: Any) -> Any:
        self.send(request, *arguments)
        return self.receive()

    def send(self, request: str, *arguments: Any) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # `receive` reports a dead child
            pickle.dump((request, arguments), self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()

    def receive(self) -> Any:
        """The answer to the oldest request that has had none."""
        assert self._process.stdout
        is_late = threading.Event()

        def give_up() -> None:
            is_late.set()
            self.kill()

        watchdog = threading.Timer(limits.MOST_RUN_SECONDS, give_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            failure, answer = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            if is_late.is_set():
                raise limits.LimitError(
                    f"The model did not finish one run in {limits.MOST_RUN_SECONDS} seconds, so "
                    "a loop in it may never end. Check its loops and the samples."
                ) from None
            raise self._crash() from None
        finally:
            watchdog.cancel()
        if failure:
            raise RuntimeFailure(failure)
        return answer

    def kill(self) -> None:
        """Safe from any thread. A request that is under way raises `Crashed`."""
        self._process.kill()

    def close(self) -> None:
        self.kill()
        with contextlib.suppress(OSError):  # a request may be left in the pipe's buffer
            self._resources.close()

    def _crash(self) -> Crashed:
        status = self._process.wait()
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - QUOTED_BYTES, 0))
        last_words = self._log.read().decode(errors="replace").strip()
        cause = f"signal {-status}" if status < 0 else f"status {status}"
        return Crashed(f"its process died with {cause}. Its last output: {last_words or 'none'}")
