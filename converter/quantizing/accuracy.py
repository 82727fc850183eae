"""Holds a conversion to `min_sqnr`, and tells which layers its error comes from."""

import math
from collections.abc import Mapping
from dataclasses import replace

from converter.reports.report import Layer
from converter.reports.verification import Verification
from converter.runtimes.calibrator import LiteRtCalibrator
from converter.samples.split import split_for_tuning
from graph_transforms.modes import is_match
from graph_transforms.quantize.plan.precision import Scheme
from graph_transforms.quantize.tune.candidate import Candidate
from graph_transforms.quantize.tune.layer_errors import blame
from graph_transforms.quantize.tune.scoring import Scorer
from graph_transforms.quantize.tune.widen import FIRMWARE_LADDERS, LADDERS, widen, worst_db
from graph_transforms.settings import Quantization
from schemas.diagnostics import InputError, VerificationError
from schemas.graph import Graph

MARGIN_DB = 1.0  # for unseen samples; tuning afresh may lose half of it


def rank_layers(candidate: Candidate, scheme: Scheme, probe: LiteRtCalibrator) -> list[Layer]:
    found = blame(candidate, scheme, probe)
    total = sum(each.noise for each in found.values())
    layers = (
        Layer(
            *node,
            position=position,
            mode=mode,
            sqnr_db=-10 * math.log10(noise) if noise else None,
            error_share=noise / total if noise else 0.0,
            weight_bytes=weight_bytes,
        )
        for position, (node, (mode, noise, weight_bytes)) in enumerate(found.items())
    )
    return sorted(layers, key=lambda layer: -layer.error_share)


def pins_in_use(graph: Graph, scheme: Scheme, wanted: Quantization) -> dict[str, str]:
    """A chosen glob may be left with no op, as the rewrites differ between modes."""
    operators = graph.operators()
    return {
        pattern: mode
        for pattern, mode in scheme.precision.items()
        if pattern in wanted.precision or any(is_match(op, pattern) for op in operators)
    }


def wider_precision(
    graph: Graph,
    candidate: Candidate,
    scheme: Scheme,
    wanted: Quantization,
    probe: LiteRtCalibrator,
) -> Mapping[str, str] | None:
    """None if the candidate, which was tuned from the graph, is as good as it needs to be."""
    if wanted.min_sqnr is None:
        return None
    judge = Scorer(graph, replace(probe, samples=split_for_tuning(probe.samples)[1]))
    if not judge.names:
        raise InputError(
            "`min_sqnr` needs a float output. End the model before its selection, with `outputs`."
        )
    reached = worst_db(judge.score(candidate, scheme))
    if reached >= wanted.min_sqnr + MARGIN_DB / 2:
        return None
    ladders = FIRMWARE_LADDERS if scheme.target.is_firmware else LADDERS
    goal, ladder = wanted.min_sqnr + MARGIN_DB, ladders[scheme.mode]
    precision, score = widen(candidate, scheme, judge, goal, ladder, wanted.precision)
    if (best := max(worst_db(score), reached)) < wanted.min_sqnr:
        figure = f"the best is {best:.1f} dB" if math.isfinite(best) else "none of them runs"
        raise VerificationError(
            f"No mix of precisions reaches min_sqnr={wanted.min_sqnr:g}: {figure}. "
            "Ask for less, or loosen `precision`, `ranges` or the types of the outputs."
        )
    return precision if worst_db(score) > reached else None


def require_sqnr(verification: Verification | None, least: float | None) -> None:
    for output in verification.outputs if verification else ():
        if least is not None and output.sqnr_db is not None and output.sqnr_db < least:
            raise VerificationError(
                f"Output {output.name!r} reaches {output.sqnr_db:.1f} dB in verification, short of "
                f"min_sqnr={least:g}. Calibrate on more samples, and on ones like those of "
                "verification; or pin layers with `precision`."
            )
