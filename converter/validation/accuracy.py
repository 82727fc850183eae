"""Compares a file's outputs with the right answers, and judges the figures."""

from contextlib import suppress
from dataclasses import replace

from converter.comparison.comparison import POOR_EQUAL_SHARE, Comparison
from converter.comparison.expected import ReferenceOutputs
from converter.comparison.labels import figures_with_accuracy
from converter.comparison.runs import RunnableFile
from converter.options.groups import DEFAULT_MIN_SQNR, Accuracy
from converter.reports.verification import SEEDED, OutputFigures, Verification
from converter.runtimes.litert import XNNPACK
from converter.runtimes.process import RuntimeFailure
from converter.tflite.tensors import is_quantized
from converter.validation.budgets import FILE
from converter.validation.catalogue import finding
from converter.validation.pairing import Misfit, Pairing, paired_signatures
from converter.validation.running import as_finding
from schemas.diagnostics import Diagnostics, InputError
from schemas.graph import Model
from schemas.metrics import compare

SHORTFALLS = ("mismatch", "min-sqnr", "lost-part", "min-agreement", "min-metric")


def check_accuracy(
    file: RunnableFile, source: Model, answers: ReferenceOutputs, wanted: Accuracy, log: Diagnostics
) -> Verification:
    """`source` has the ports that the answers are named and laid out for."""
    arrays = (array for graph in file.model.graphs() for array in graph.arrays())
    tolerance = answers.tolerance_for(file.model, any(map(is_quantized, arrays)))
    is_noise = not tolerance and answers.origin == SEEDED
    if is_noise:
        log.note("Seeded inputs are noise, unlike real data. Give `samples`.")
    figures, metrics = [], []
    try:
        file.load(XNNPACK)
        twins = paired_signatures(source, file.model)
        for key in answers.cases:
            if (twin := twins[key]) is None:
                log.add(finding("ports", f"signature {key!r}", "the file lacks it"))
                continue
            pairing = Pairing(file.runner(twin), source.signatures[key], log)
            comparisons = {
                y.name: Comparison(y, XNNPACK, tolerance, wanted.has_budgets)
                for y in (output._replace(signature=twin) for output in answers.outputs[key])
                if y.name in pairing.outputs
            }
            is_whole = len(comparisons) == len(answers.outputs[key])
            metric = answers.metric_for(key, wanted.metric if is_whole else None)
            with suppress(Misfit):
                figure = compare(pairing.run(answers.cases[key]), comparisons, metric)
                metrics += [] if figure is None else [figure]
                sound = [each for each in comparisons.values() if not each.fault]
                labels = {twin: answers.labels[key]} if sound and key in answers.labels else {}
                figures += figures_with_accuracy(sound, labels, log)
                for each in comparisons.values():
                    _judge(each, wanted, is_noise, log)
    except RuntimeFailure as error:
        log.add(as_finding(XNNPACK, error))
    _check_agreement(figures, wanted, log)
    summary = answers.summary([XNNPACK], figures, metrics)
    lowest = summary.metric
    if wanted.min_metric is not None and lowest is not None and not lowest >= wanted.min_metric:
        message = f"its metric is {lowest:g}, not {wanted.min_metric:g}"
        log.add(finding("min-metric", FILE, message))
    is_poor = any(each.rule in SHORTFALLS for each in log.errors)
    return replace(summary, verdict="poor") if is_poor else summary


def _judge(comparison: Comparison, wanted: Accuracy, is_noise: bool, log: Diagnostics) -> None:
    place, figures = str(comparison.output), comparison.figures
    if comparison.fault:
        log.add(finding("mismatch", place, f"it {comparison.fault}"))
        return
    least = DEFAULT_MIN_SQNR if wanted.min_sqnr is None else wanted.min_sqnr
    comparison.tell_gaps(log)
    if comparison.is_blind or comparison.other_shapes:
        log.add(finding("not-compared", place, "it is random, NaN, or of another length"))
    if figures.sqnr_db is not None and figures.sqnr_db < least:
        message = f"its SQNR is {figures.sqnr_db:.1f} dB, not {least:g}"
        is_excused = is_noise and wanted.min_sqnr is None and not comparison.is_broken
        log.add(finding("seeded-sqnr" if is_excused else "min-sqnr", place, message))
    else:
        for part in comparison.lost_parts():
            if part.sqnr_db < least:
                what = f"indices {part.indices} of axis {part.axis}"
                log.add(finding("lost-part", place, f"{what} have {part.sqnr_db:.1f} dB of SQNR"))
    if figures.equal_share is not None and figures.equal_share < POOR_EQUAL_SHARE:
        log.add(finding("integer-output", place, f"only {figures.equal_share:.1%} of it is equal"))


def _check_agreement(figures: list[OutputFigures], wanted: Accuracy, log: Diagnostics) -> None:
    least = wanted.min_agreement
    if least is None:
        return
    shares = [
        (each.name, share)
        for each in figures
        for share in (each.top1_agreement, each.equal_share)
        if share is not None
    ]
    if figures and not shares:
        raise InputError("No output holds class scores or labels. Leave `min_agreement` out.")
    for name, share in shares:
        if share < least:
            message = f"it agrees on {share:.1%} of the samples, not {least:.1%}"
            log.add(finding("min-agreement", f"output {name!r}", message))
