"""What verification is told about a file, and what it finds."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class How:
    """How the file may differ from its source. Its ports' types are read from the model."""

    nhwc: Collection[str] = ()  # ports that are NHWC in the file and NCHW in the source
    rounds: bool = False  # the file is quantized, or the source itself rounds
    float16: bool = False  # the source computes in float16, even if no array of the model shows it


@dataclass(frozen=True)
class OutputFigures:
    signature: str
    name: str
    max_relative_error: float | None = None  # as a share of the output's largest value
    sqnr_db: float | None = None
    top1_agreement: float | None = None
    equal_share: float | None = None  # of the entries of an integer or boolean output
    cosine: float | None = None  # the mean over the vectors of an output that may hold embeddings


@dataclass(frozen=True)
class Verification:
    verified: bool  # if not, a warning says why
    reference: str
    runtimes: tuple[str, ...]  # those that ran the file, and did not only load it
    inputs: str  # where they came from
    sample_count: int
    outputs: tuple[OutputFigures, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
