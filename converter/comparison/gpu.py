"""Runs a file on LiteRT's GPU accelerator in both precisions, beside the same file on the CPU."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from converter.comparison.half_range import beyond_half
from converter.comparison.runs import RunnableFile
from converter.runtimes.litert import XNNPACK
from converter.runtimes.process import WORKER, Crashed, RuntimeFailure, WorkerProcess
from converter.samples.sample import Sample
from converter.tflite.writer import write_model
from schemas import ops
from schemas.diagnostics import Diagnostics, Finding
from schemas.graph import FLOAT32, Array, Graph, Model
from schemas.metrics import EXTREME_DB, Difference, compare
from schemas.targets.gpu import suits_older_delegate

SESSION = WORKER.with_name("gpu_session.py"), "GpuSession"
# The least SQNR. The GPU computes in float where the CPU's kernels round to codes.
EXACT_DB, CODED_DB, HALF_DB = 50.0, 10.0, 20.0
MOST_FLIPS = 0.1  # of the integers in an output; near ties may fall either way
LEFT = re.compile(r"not supported by GPU delegate:\n(.*?)\n(?:No|\d+) operations will", re.DOTALL)
USE_FP32 = "Run the GPU in fp32, or rescale the values in the source."
Inputs = Mapping[str, Sequence[Sample]]  # by signature, as the file takes them


def run_on_gpu(file: RunnableFile, inputs: Inputs, log: Diagnostics) -> None:
    left = dict.fromkeys(
        op.spec.name for op in file.model.operators() if not suits_older_delegate(op)
    )
    if left:
        log.note(f"TFLite's older GPU delegate would leave some to the CPU: {', '.join(left)}.")
    try:
        file.load(XNNPACK)
        expected = {key: [file.worker.call("run", key, x) for x in inputs[key]] for key in inputs}
        overflows = list(beyond_half(file, inputs))
    except RuntimeFailure:
        log.note("gpu is checked by rules only, as the CPU does not run the file to compare with.")
        return
    with WorkerProcess() as worker:  # a new one, as only its first session names the adapter
        adapter = find_adapter(worker)
        if adapter is None:
            log.note("gpu is checked by rules only, as LiteRT finds no GPU adapter here.")
        holds_half = adapter and _run(file._replace(worker=worker), inputs, expected, adapter, log)
    for place, peak in overflows:
        message = f"it reaches {peak:.3g}, which is past the range of float16"
        if holds_half:  # as where a kernel fuses the op, and keeps its values wide
            log.note(f"{place}: {message}. The outputs were right all the same.", "half")
        else:
            log.add(Finding("target-half", place, message, USE_FP32, "warning"))


def find_adapter(worker: WorkerProcess) -> str | None:
    x, content = Array(FLOAT32, (1, 4)), io.BytesIO()
    write_model(Model({"probe": Graph({"x": x}, {"y": ops.TANH(x)})}), content)
    try:
        worker.load(*SESSION, content.getvalue(), True, False)
    except RuntimeFailure:
        return None
    named = re.search(r"Selected adapter: (.*?), arch=", worker.output())
    return named[1] if named else "an adapter that gives no name"


def _run(
    file: RunnableFile, inputs: Inputs, expected: Inputs, adapter: str, log: Diagnostics
) -> bool:
    """Whether the results in fp16 are right."""
    has_codes = any(x.quantization for op in file.model.operators() for x in op.inputs)
    has_halves = any(y.dtype == np.float16 for graph in file.model.entries() for y in graph.outputs)
    least = {"fp32": CODED_DB if has_codes else HALF_DB if has_halves else EXACT_DB}
    least["fp16"] = min(least["fp32"], HALF_DB)
    figures, findings = list[str](), list[Finding]()
    for precision, least_db in least.items():
        try:
            differences = dict(_differences(file, precision, inputs, expected, log))
        except RuntimeFailure as error:
            errors = re.findall(
                r"^(?:ERROR:|[EF]\d{4} [^\]]*\]) ([^\[].*)", file.worker.output(), re.MULTILINE
            )
            said = errors[0] if errors else "it crashed" if isinstance(error, Crashed) else error
            remedy = "Replace the op that it names, or end the model before it with `outputs`."
            log.add(Finding("target-run", "the GPU", f"it refused the file: {said}", remedy))
            return False
        levels = [each.sqnr_db for each in differences.values() if each.sqnr_db is not None]
        figures.append(f"{min(levels, default=EXTREME_DB):.0f} dB in {precision}")
        findings = findings or list(_mismatches(differences, precision, least_db))
    log.note(f"Ran on the GPU, on {adapter}. Against the CPU: {' and '.join(figures)}.")
    log.add(*findings)
    return not findings


def _differences(
    file: RunnableFile, precision: str, inputs: Inputs, expected: Inputs, log: Diagnostics
) -> Iterator[tuple[str, Difference]]:
    worker = file.worker
    worker.load(*SESSION, str(file.path.resolve()), precision == "fp32", True)
    for reason in (
        "\n".join(LEFT.findall(worker.output())).splitlines() if precision == "fp32" else ()
    ):
        name, _, why = reason.partition(": ")
        message = f"the accelerator leaves it on the CPU: {why.rstrip('.') or 'no reason given'}"
        log.add(
            Finding("target-cpu", name, message, 'Replace it, or convert with `fallback="cpu"`.')
        )
    for key, graph in file.model.signatures.items():
        differences = {
            name: Difference(has_codes=bool(y.quantization))
            for name, y in graph.named_outputs.items()
        }
        cases = zip(inputs.get(key, ()), expected.get(key, ()), strict=True)
        compare(((worker.call("run", key, x, y), y) for x, y in cases), differences)
        of_signature = f" of {key!r}" * (len(file.model.signatures) > 1)
        yield from ((f"output {name!r}{of_signature}", each) for name, each in differences.items())


def _mismatches(
    differences: Mapping[str, Difference], precision: str, least_db: float
) -> Iterator[Finding]:
    for place, each in differences.items():
        if each.sqnr_db is not None and each.sqnr_db < least_db:
            amount = f"has {each.sqnr_db:.1f} dB against the CPU's"
        elif each.flips > MOST_FLIPS * each.integers:
            amount = f"differs from the CPU's in {each.flips} of {each.integers} values"
        else:
            continue
        message = f"in {precision}, the GPU's result {amount}"
        if precision == "fp16":
            yield Finding("target-half", place, message, USE_FP32, "warning")
        else:
            remedy = "Find the op by ending the model earlier, with `outputs`."
            yield Finding("target-mismatch", place, message, remedy)
