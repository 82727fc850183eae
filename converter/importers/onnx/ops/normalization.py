"""Normalizations. `stash_type` asks for a precision that float32 already has."""

from collections.abc import Sequence

from converter.importers.onnx.registry import lowers
from schemas import builder as b
from schemas import ops
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.graph import Array
from schemas.ops.traits import normal_axis


# Without `spatial`, the parameters have the shape of a whole sample, which broadcasts as well.
@lowers("BatchNormalization", since=7, ignores=["momentum", "spatial"])
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    training_mode: int = 0,
    declared_outputs: int,
) -> Array:
    if training_mode or declared_outputs > 1:
        raise UnsupportedNode("training mode is not supported; export the model for inference")
    scale, bias, mean, variance = (b.by_channel(p, x) for p in (scale, bias, mean, variance))
    return b.batch_norm(x, scale, bias, mean, variance, epsilon)


@lowers("InstanceNormalization")
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    y = b.standardize(x, range(2, x.rank), epsilon)
    return b.scale_and_shift(y, b.by_channel(scale, x), b.by_channel(bias, x))


@lowers("GroupNormalization", since=18, ignores=["stash_type"])
def group_normalization(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5
) -> Array:
    def for_each_channel(p: Array) -> Array:
        """Before opset 21 there is one value for each group."""
        repeated = b.broadcast_to(b.expand_dims(p, 1), (1, x.shape[1] // p.shape[0]))
        return b.by_channel(b.reshape(repeated, [x.shape[1]]), x)

    y = b.along_last_axis(lambda v: b.standardize_groups(v, num_groups, epsilon), x, 1)
    return b.scale_and_shift(y, for_each_channel(scale), for_each_channel(bias))


@lowers("LayerNormalization", ignores=["stash_type"])
def layer_normalization(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> list[Array]:
    axes = range(normal_axis(axis, x.rank), x.rank)
    mean, deviation = b.moments(x, axes)
    inverse = b.inverse_rms(deviation, axes, epsilon)
    return [b.scale_and_shift(ops.MUL(deviation, inverse), scale, bias), mean, inverse]


@lowers("RMSNormalization", ignores=["stash_type"])
def rms_normalization(x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5) -> Array:
    axes = range(normal_axis(axis, x.rank), x.rank)
    return b.scale_and_shift(b.rms_norm(x, axes, epsilon), scale)


@lowers("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Array, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Array:
    axes = axes or range(x.rank)
    _, deviation = b.moments(x, axes)
    return ops.DIV(deviation, ops.ADD(ops.SQRT(b.mean_square(deviation, axes)), epsilon))


@lowers("LpNormalization")
def lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    if p not in (1, 2):
        raise InvalidOperands(f"p must be 1 or 2, not {p}")
    axes = [normal_axis(axis, x.rank)]
    return b.l1_normalize(x, axes) if p == 1 else b.l2_normalize(x, axes)


@lowers("LRN")
def lrn(x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Array:
    if size % 2 == 0:
        raise UnsupportedNode(f"the window must have an odd size, not {size}")
    return b.along_last_axis(
        lambda v: b.local_response_norm(v, size // 2, bias, alpha / size, beta), x, 1
    )
