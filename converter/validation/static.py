"""The checks that need no run. They also read ops that fit no row, which is where faults hide."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from converter.tflite.flatbuffer import ALIGNMENT
from converter.tflite.options import options_of
from converter.tflite.tensors import content_of, may_lack_rank
from converter.validation.catalogue import finding
from graph_transforms.quantize.ensure_uint8_weights_safe import describe, unsafe_zeros
from schemas import dims, ops
from schemas.diagnostics import Diagnostics
from schemas.graph import INT32, INT64, Model, Operator
from schemas.ops.spec import ACTIVATION_BOUNDS, TABLE, Opaque
from schemas.ops.versions import Runtime, first_runtime, parse_runtime, version_of
from schemas.rules import check_quantization
from schemas.targets.ethos_u import NPU_OP

WORD = 4  # bytes
OLDEST_IN_USE = "2.9"
RESIZE_FLAGS = ("align_corners", "half_pixel_centers")
FINEST_SOFTMAX_STEP = 2.0**-26  # of beta times the input's scale

Faults = Iterator[tuple[str, str]]  # a rule's id, and the message


def check_model(model: Model, runtime: str | None, log: Diagnostics) -> None:
    """`runtime` is the one that the app ships, if that is known."""
    _check_alignment(model, log)
    _check_versions(model, parse_runtime(runtime or OLDEST_IN_USE), log)
    log.add(*check_quantization(model))
    for op in model.operators():
        faults = list(_as_stored(op))
        if not isinstance(op.spec, Opaque):
            faults += [*_declarations(op), *_options(op), *_constants(op)]
        log.add(*(finding(rule, op.place, message) for rule, message in faults))


def _check_alignment(model: Model, log: Diagnostics) -> None:
    """Constants are views of the mapped file, which starts on a page.

    The schema asks for 16 bytes, but TensorFlow long gave 4, which is what kernels rely on.
    """
    arrays = (x for graph in model.graphs() for x in graph.arrays() if x.data is not None)
    contents = {x: content for x in arrays if (content := content_of(x)) is not None}
    starts = {x: content.ctypes.data for x, content in contents.items() if content.size}
    for_npu = {x for op in model.operators() if op.spec.name == NPU_OP for x in op.inputs}
    needs = {x: ALIGNMENT if x in for_npu else WORD for x in starts}
    if odd := [x for x, start in starts.items() if start % needs[x]]:
        message = f"it is not aligned to {needs[odd[0]]} bytes ({len(odd)} such constants in all)"
        log.add(finding("alignment", f"tensor {odd[0].name!r}", message))
    elif count := sum(bool(start % ALIGNMENT) for start in starts.values()):
        log.note(
            f"{count} constants are aligned to less than {ALIGNMENT} bytes, which some vendors' "
            "kernels want. `toucan convert` aligns them."
        )


def _check_versions(model: Model, oldest: Runtime, log: Diagnostics) -> None:
    """Too low a version does harm only on a runtime that loads the file and lacks the right one."""
    understated = defaultdict(list)
    for op in model.operators():
        if not (stored := op.file_table):
            continue
        oldest = max(oldest, first_runtime(stored.builtin, stored.version) or oldest)
        if not isinstance(op.spec, Opaque) and stored.version < (needed := version_of(op).number):
            understated[stored.builtin, stored.version, needed].append(op)
    for (name, declared, needed), (first, *rest) in understated.items():
        message = f"declares version {declared}, and needs {needed}"
        if (first_runtime(name, needed) or oldest) > oldest:
            place = f"{first.place} and {len(rest)} more" if rest else first.place
            log.add(finding("op-version", place, f"it {message}"))
        else:
            runtime = ".".join(map(str, oldest[:2]))
            log.note(f"{name} {message}. That does no harm from runtime {runtime} on.", "versions")


def _as_stored(op: Operator) -> Faults:
    if not op.file_table or (name := op.file_table.builtin) not in TABLE:
        return
    if name in ("CONV_2D", "DEPTHWISE_CONV_2D") and len(op.inputs) == 2:
        yield "missing-bias", f"{name} has no bias"
    if name == "TRANSPOSE" and any(x.dtype == INT64 for x in op.inputs[1:]):
        yield "int64-permutation", "its permutation is int64"
    fused = options_of(op.file_table).get("fused_activation_function", "NONE")
    if fused != "NONE" and (fused not in ACTIVATION_BOUNDS or name == "CONCATENATION"):
        yield "fused-activation", f"{name} does not apply a fused {fused}"


def _declarations(op: Operator) -> Faults:
    if op.rank > op.spec.max_rank:
        yield "rank", f"it has {op.rank} axes, and {op.spec.max_rank} are safe"
    is_known = all(dims.is_static(x.shape) and not may_lack_rank(x) for x in op.inputs + op.outputs)
    if is_known and not op.subgraphs:
        shapes = op.spec.shapes((replace(x, producer=None) for x in op.inputs), op.options)
        for result, shape in zip(op.outputs, shapes, strict=True):
            if all(isinstance(size, int) for size in shape) and tuple(shape) != result.shape:
                yield "result-shape", f"it gives {list(shape)}, but the file says {result}"


def _options(op: Operator) -> Faults:
    if op.spec is ops.SOFTMAX:
        grid, beta = op.inputs[0].quantization, op.options["beta"]
        if not beta:
            yield "softmax-beta", "beta is 0, so all results are equal"
        elif grid and grid.dtype.itemsize == 1 and beta * grid.scale <= FINEST_SOFTMAX_STEP:
            yield "softmax-beta", f"beta times the input's scale is {beta * grid.scale:.3g}"
    elif op.spec is ops.DEPTHWISE_CONV_2D:
        stated, channels = op.options["depth_multiplier"], op.inputs[0].shape[-1]
        if isinstance(channels, int) and stated * channels != op.inputs[1].shape[-1]:
            yield "depth-multiplier", f"it is {stated}, for {op.inputs[0]} and {op.inputs[1]}"
    elif op.spec is ops.RESIZE_BILINEAR and all(map(op.options.get, RESIZE_FLAGS)):
        yield "resize-flags", "it has both align_corners and half_pixel_centers"


def _constants(op: Operator) -> Faults:
    if found := unsafe_zeros(op):
        yield "uint8-zeros", describe(op, found)
    if op.spec in (ops.GATHER, ops.GATHER_ND):
        indices = op.inputs[1].data
        if indices is not None and indices.min(initial=0) < 0:
            yield "negative-index", f"it has the index {indices.min()}"
    if _may_wrap(op):
        yield "bias-overflow", "on some inputs, the sum of a channel passes 2^31"


def _may_wrap(op: Operator) -> bool:
    for index, bias in enumerate(op.inputs):
        factors = op.spec.operand(index).accumulates
        if not factors or bias.data is None or bias.dtype != INT32:
            continue
        x, w = (op.inputs[i] for i in factors)
        axis = op.spec.operand(factors[1]).channel_axis or 0
        if not (x.quantization and w.quantization) or w.data is None or x.dtype.itemsize > 1:
            continue
        if w.shape[axis] != bias.data.size:
            continue
        grid = x.quantization
        largest = max(grid.storage_max - grid.zero_point, grid.zero_point - grid.storage_min)
        steps = np.abs(w.data.astype(np.int32) - w.quantization.zero_point)
        sums = steps.sum(tuple(i for i in range(w.rank) if i != axis), dtype=np.int64)
        return bool((np.abs(bias.data.astype(np.int64).ravel()) + largest * sums > 2**31).any())
    return False
