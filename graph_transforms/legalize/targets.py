"""What `target` and `max_runtime_version` change in a graph."""

from graph_transforms.context import Context
from graph_transforms.legalize.int64 import narrow_int64
from graph_transforms.legalize.ranks import merge_axes
from graph_transforms.legalize.substitutes import use_substitutes
from graph_transforms.modes import INTEGER_MODES
from graph_transforms.settings import Deployment
from graph_transforms.simplify.duplicates import fold_and_merge
from schemas import ops
from schemas.graph import INT32, Model, Operator
from schemas.ops.versions import version_of
from schemas.targets import MICRO, check_operator

SAFE_RANK = 4  # every target and runtime takes so many axes


def fit_target(model: Model, context: Context) -> None:
    wanted, target = context.deployment, context.deployment.profile
    if target.types is None and wanted.runtime is None:
        return

    def mode_of(op: Operator) -> str | None:
        return context.scheme.mode_of(op) if context.scheme and context.calibrator else None

    def lacks(op: Operator) -> bool:
        # Types are not final yet, but a float op is sure to leave an integer accelerator.
        runner = MICRO if target.host == MICRO.name and mode_of(op) not in INTEGER_MODES else target
        if runner is MICRO and op.spec is ops.RELU6 and context.scheme:
            return True  # its integer kernels ignore the result's grid
        broken = {finding.rule for finding in check_operator(op, runner)}
        if op.output.dtype != INT32:
            broken.discard("target-type")
        return bool(broken - {"target-rank"}) or is_too_new(op, wanted)

    def has_too_many_axes(op: Operator) -> bool:
        broken = {finding.rule for finding in check_operator(op, target)}
        return "target-rank" in broken or is_too_new(op, wanted)

    for graph in model.graphs():
        if target.types is not None:
            narrow_int64(graph)
            fold_and_merge(graph)
        if any(map(has_too_many_axes, graph.operators())):
            merge_axes(graph, SAFE_RANK)
        use_substitutes(graph, lacks, lambda op: mode_of(op) in ("int8", "uint8"))


def is_too_new(op: Operator, wanted: Deployment) -> bool:
    return bool(wanted.runtime and op.spec.versions and version_of(op).runtime > wanted.runtime)
