"""What `target` and `max_runtime_version` change in a conversion, and the checks that end it."""

from dataclasses import replace
from pathlib import Path

from converter.importers.common.shapes import batch_pins
from converter.importers.sources import Source
from converter.runtimes.targets import TargetRun, run_on_target
from converter.tflite.versions import min_runtime_version
from graph_transforms.interface.changes import Ports
from graph_transforms.legalize.int64 import narrow_int64
from graph_transforms.legalize.ranks import merge_axes
from graph_transforms.legalize.substitutes import use_substitutes
from graph_transforms.modes import INTEGER_MODES
from graph_transforms.quantize.plan.precision import Scheme
from graph_transforms.settings import Deployment
from graph_transforms.simplify.duplicates import fold_and_merge
from schemas import ops
from schemas.diagnostics import Finding, UnsupportedError, VerificationError
from schemas.graph import INT32, INT64, Graph, Model, Operator
from schemas.ops.versions import parse_runtime, version_of
from schemas.targets import MICRO, check_operator, check_target

PER_AXIS_DENSE_RUNTIME = (2, 17, 0)
SAFE_RANK = 4  # every target and runtime takes so many axes


def pin_batch(source: Source, wanted: Deployment) -> tuple[Source, list[str]]:
    """The source with a batch of 1 where the target needs static shapes, and notes."""
    if not wanted.profile.is_static:
        return source, []
    graphs = source.load().model.entries()
    pins = {name: shape for graph in graphs for name, shape in batch_pins(graph).items()}
    selection = replace(source.selection, input_shapes={**source.selection.input_shapes, **pins})
    return replace(source, selection=selection), [
        f"The open batch of {name!r} is pinned to 1, as {wanted.target} needs static shapes."
        for name in pins
    ]


def narrow_ports(model: Model, ports: Ports, wanted: Deployment, notes: list[str]) -> Ports:
    if wanted.profile.types is None:
        return ports
    inputs, outputs = dict(ports.input_types), dict(ports.output_types)
    for graph in model.entries():
        for types, named in ((inputs, graph.named_inputs), (outputs, graph.named_outputs)):
            for name, x in named.items():
                if x.dtype == INT64 and name not in types and not x.file_table:
                    types[name] = INT32
                    notes.append(f"{name!r} is int32, as {wanted.target} lacks int64.")
    return replace(ports, input_types=inputs, output_types=outputs)


def fit_scheme(scheme: Scheme, wanted: Deployment) -> Scheme:
    is_old = wanted.runtime is not None and wanted.runtime < PER_AXIS_DENSE_RUNTIME
    is_whole = (wanted.profile is MICRO or is_old) and not wanted.per_channel_dense
    # Grids that the source was trained on stay as they are.
    per_tensor = (ops.FULLY_CONNECTED,) if is_whole and scheme.coverage == "all" else ()
    return replace(scheme, target=wanted.profile, per_tensor=per_tensor)


def fit_graph(graph: Graph, wanted: Deployment, scheme: Scheme | None) -> None:
    target = wanted.profile
    if target.types is None and wanted.runtime is None:
        return

    def mode_of(op: Operator) -> str | None:
        return scheme.mode_of(op) if scheme else None

    def lacks(op: Operator) -> bool:
        # Types are not final yet, but a float op is sure to leave an integer accelerator.
        runner = MICRO if target.host == MICRO.name and mode_of(op) not in INTEGER_MODES else target
        broken = {finding.rule for finding in check_operator(op, runner)}
        if op.output.dtype != INT32:
            broken.discard("target-type")
        return bool(broken - {"target-rank"}) or _is_too_new(op, wanted)

    if target.types is not None:
        narrow_int64(graph)
        fold_and_merge(graph)
    broken = (f.rule for op in graph.operators() for f in check_operator(op, target))
    if "target-rank" in broken or any(_is_too_new(op, wanted) for op in graph.operators()):
        merge_axes(graph, SAFE_RANK)
    use_substitutes(graph, lacks, lambda op: mode_of(op) in ("int8", "uint8"))


def _is_too_new(op: Operator, wanted: Deployment) -> bool:
    return bool(wanted.runtime and op.spec.versions and version_of(op).runtime > wanted.runtime)


def require_support(model: Model, wanted: Deployment) -> list[Finding]:
    """Returns what leaves the accelerator, if `fallback` allows that."""
    needed, most = min_runtime_version(model), wanted.max_runtime_version
    if wanted.runtime and parse_runtime(needed) > wanted.runtime:
        remedy = "Raise `max_runtime_version`, or give the node another `precision`."
        late = (op for op in model.operators() if _is_too_new(op, wanted))
        raise UnsupportedError(
            f"The file would need runtime {needed}, which is newer than {most}.",
            (
                Finding(
                    "max-runtime-version", op.place, f"{op.spec.name} is too new for {most}", remedy
                )
                for op in late
            ),
        )
    findings = check_target(model, wanted.target)
    if findings and not wanted.fallback:
        raise _unsupported(wanted, findings)
    if findings and wanted.profile.host:
        places = {finding.where for finding in findings}
        if stuck := [f for f in check_target(model, wanted.profile.host) if f.where in places]:
            raise UnsupportedError(f"Neither {wanted.target} nor its CPU can run these:", stuck)
    return findings


def try_on_target(path: Path, model: Model, wanted: Deployment) -> TargetRun:
    """The findings that it returns do not stop the conversion."""
    run = run_on_target(path, model, wanted.target)
    allowed = ("target-cpu",) if wanted.fallback else ()
    errors = [f for f in run.findings if f.severity == "error" and f.rule not in allowed]
    if any(finding.rule == "target-mismatch" for finding in errors):
        raise VerificationError(f"The file gives other results on {wanted.target}:", errors)
    if errors:
        raise _unsupported(wanted, errors)
    return run


def _unsupported(wanted: Deployment, findings: list[Finding]) -> UnsupportedError:
    offers_cpu = wanted.profile.host and not wanted.fallback
    way_out = ' (`fallback="cpu"` leaves them to the CPU)' if offers_cpu else ""
    return UnsupportedError(f"{wanted.target} cannot run parts of this model{way_out}:", findings)
