"""What a frontend brings so that a file can be compared with its source."""

from typing import Protocol

from converter.runtimes import WorkerProcess
from converter.samples import Sample
from schemas.graph import Model


class Unavailable(Exception):
    """The reference cannot run this model on any input."""


class Reference(Protocol):
    name: str

    def prepare(self, child: WorkerProcess, model: Model | None, rounds: bool = False) -> None:
        """Called before the import with None, then with the model and whether it is quantized."""

    def run(self, child: WorkerProcess, signature: str, sample: Sample) -> Sample:
        """The outputs by name. Raises RuntimeFailure if the sample does not suit the model."""
