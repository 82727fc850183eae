"""Runs a file from any tool in a child process, on XNNPACK and on the builtin kernels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from converter.comparison import How, seeded_samples
from converter.comparison.runs import Runner
from converter.comparison.seeds import RECIPES
from converter.comparison.verifier import BUILTIN, BUILTIN_MACS, XNNPACK
from converter.importers.tflite.reference import may_have_state
from converter.runtimes import Crashed, RuntimeFailure, WorkerProcess
from converter.samples import Sample
from converter.validation.catalogue import finding
from schemas import dims, limits
from schemas.diagnostics import Finding
from schemas.graph import Model


@contextmanager
def loaded(path: Path, model: Model, runtime: str) -> Iterator[WorkerProcess]:
    with WorkerProcess() as child:
        child.call("load_litert", str(path.absolute()), runtime == XNNPACK, may_have_state(model))
        for key, graph in model.signatures.items():
            child.call("name_ports", key, graph.input_names, graph.output_names)
        yield child


def run_once(runner: Runner, sample: Sample) -> Sample:
    """The outputs as the file gives them."""
    try:
        return runner.invoke(sample)
    except limits.LimitError:
        raise Crashed(f"one run took over {limits.MOST_RUN_SECONDS} seconds") from None


def as_finding(runtime: str, error: RuntimeFailure) -> Finding:
    rule = "runtime-crash" if isinstance(error, Crashed) else "runtime-error"
    return finding(rule, f"LiteRT with {runtime}", " ".join(str(error).split()))


def check_runs(
    path: Path, model: Model, given: Sequence[Sample], notes: list[str]
) -> list[Finding]:
    """`given` is for the first signature, and in the file's layout."""
    findings: list[Finding] = []
    for runtime in (XNNPACK, BUILTIN):
        try:
            with loaded(path, model, runtime) as child:
                for position, (key, graph) in enumerate(model.signatures.items()):
                    runner = Runner(child, key, graph, How())
                    findings += _try(runtime, runner, () if position else given, notes)
        except RuntimeFailure as error:
            findings.append(as_finding(runtime, error))
    return findings


def _try(runtime: str, runner: Runner, given: Sequence[Sample], notes: list[str]) -> list[Finding]:
    graph, place = runner.graph, f"signature {runner.key!r}"
    runner.allocate(None)
    if any(x.dtype.kind not in "biuf" for x in graph.inputs + graph.outputs):
        notes.append(f"The {place} was loaded but not run, as a port holds no real numbers.")
        return []
    failures = []
    seeded = ([each] for recipe in RECIPES for each in seeded_samples(graph, recipe))
    for samples in [given] if given else seeded:
        try:
            for sample in samples if runtime == XNNPACK else samples[:1]:
                if runtime == BUILTIN and runner.macs(sample) > BUILTIN_MACS:
                    runner.allocate(sample)
                    notes.append(f"The {BUILTIN} loaded {place}, which is too slow to run on them.")
                else:
                    run_once(runner, sample)
            return []
        except Crashed:
            raise
        except RuntimeFailure as error:
            failures.append(error)
    if given or all(dims.is_static(x.shape) for x in graph.inputs):
        raise failures[0]
    return [finding("not-run", place, f"on {runtime}, no seeded size suits it ({failures[0]})")]
