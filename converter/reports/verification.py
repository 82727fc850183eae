"""What the comparison of a file with its reference has found."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from converter.reports.text import counted, cut

SEEDED = "seeded inputs"
Verdict = Literal["verified", "poor", "unverified"]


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
    verified: bool  # every output was compared; if not, a warning says why
    reference: str
    runtimes: tuple[str, ...]  # those that ran the file, and did not only load it
    inputs: str  # where they came from
    sample_count: int
    outputs: tuple[OutputFigures, ...]
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    metric: float | None = None  # the user's own; the lowest of any signature
    verdict: Verdict = "verified"


def as_data(report: Any) -> dict[str, Any]:
    """For JSON, which has `metric` only if there is one."""
    data = asdict(report)
    if data["verification"] and data["verification"]["metric"] is None:
        del data["verification"]["metric"]
    return data


def heading(done: Verification | None) -> str:
    return done.verdict.capitalize() if done else "Unverified"


def verification_rows(done: Verification | None) -> list[str]:
    if done is None:
        return ["not verified: verification was turned off"]
    if not done.verified:
        return ["not verified: see the warnings"]
    inputs = counted(done.sample_count, done.inputs)
    is_noise = done.inputs == SEEDED and any(each.sqnr_db is not None for each in done.outputs)
    label = ", which are noise and say little about real data" if is_noise else ""
    method = f"{' and '.join(done.runtimes)} against {done.reference}, on {inputs}{label}"
    metric = [] if done.metric is None else [f"metric {done.metric:g}"]
    return [method, *cut(map(_figures, done.outputs)), *metric]


def _figures(output: OutputFigures) -> str:
    figures = (
        ("error {:.1e} of the largest value", output.max_relative_error),
        ("SQNR {:.1f} dB", output.sqnr_db),
        ("top-1 agreement {:.1%}", output.top1_agreement),
        ("cosine {:.4f}", output.cosine),
        ("{:.1%} equal", output.equal_share),
    )
    told = [form.format(value) for form, value in figures if value is not None]
    return f"{output.name}: {', '.join(told) or 'empty'}"
