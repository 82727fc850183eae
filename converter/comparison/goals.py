"""Holds the written file to the goals that its layers were widened for."""

from collections.abc import Sequence

from converter.comparison.comparison import Comparison
from converter.reports.verification import Verification
from graph_transforms.settings import Quantization
from schemas.diagnostics import Diagnostics, VerificationError
from schemas.metrics import Z_99, share_interval

REMEDY = "Calibrate on more samples like those of verification, or pin layers with `precision`."


def require_figures(verification: Verification, wanted: Quantization) -> None:
    least = wanted.min_sqnr
    for output in verification.outputs:
        if least is not None and output.sqnr_db is not None and output.sqnr_db < least:
            raise VerificationError(
                f"Output {output.name!r} reaches {output.sqnr_db:.1f} dB in verification, short of "
                f"min_sqnr={least:g}. {REMEDY}"
            )
    figure, least = verification.metric, wanted.min_metric
    if least is not None and figure is not None and not figure >= least:
        raise VerificationError(
            f"The metric is {figure:g} in verification, short of min_metric={least:g}. {REMEDY}"
        )


def require_agreement(comparisons: Sequence[Comparison], least: float, log: Diagnostics) -> None:
    """A good file often misses one of ten samples, so only what chance cannot explain fails."""
    counted = [each for each in comparisons if each.agreement[1]]
    if not counted:
        log.warn("`min_agreement` was not verified, as no class scores were compared on samples.")
    for each in counted:
        hits, total = each.agreement
        if hits / total >= least:
            continue
        shortfall = (
            f"In verification, {each.output} agrees with the source in {hits} of {total} cases, "
            f"short of min_agreement={least:g}."
        )
        # Half a hit more makes up for counts being whole, which matters most for the few.
        if share_interval(hits + 0.5, total, Z_99)[1] < least:
            raise VerificationError(f"{shortfall} {REMEDY}")
        log.warn(f"{shortfall} That may be chance. Measure on more, with `samples`.")
