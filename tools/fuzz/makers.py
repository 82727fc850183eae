"""The table of op makers. Each adds one op or idiom that reads `x`, and returns its result.

A maker need not be careful: whatever onnxruntime refuses in any feed is taken back.
"""

from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto

from tools.fuzz.tracing import Tensor, Trace, Unfit

Make = Callable[[Trace, Tensor], Tensor]
END = 2**63 - 1
ANY, AXES, MATRICES, SPATIAL = range(7), range(1, 7), range(2, 7), (3, 4, 5)
MANY_AXES = (5, 6)  # more than some kernels take
ACTIVATIONS = """Relu Relu Relu Sigmoid Tanh HardSwish HardSigmoid LeakyRelu Elu Celu Selu Softplus
Softsign Erf Gelu Mish Exp Sin Cos Atan Abs Neg"""
COMPARISONS = "Less LessOrEqual Greater GreaterOrEqual Equal"
f32 = np.float32


class Maker(NamedTuple):
    make: Make
    weight: float
    ranks: Container[int]
    kinds: str  # numpy's letters for the types of `x`


MAKERS: list[Maker] = []


def maker(weight: float, ranks: Container[int] = ANY, kinds: str = "f") -> Callable[[Make], Make]:
    def register(make: Make) -> Make:
        MAKERS.append(Maker(make, weight, ranks, kinds))
        return make

    return register


# Elementwise


@maker(8)
def activation(g: Trace, x: Tensor) -> Tensor:
    return g(g.word(ACTIVATIONS), x)


@maker(10, kinds="fi")
def binary(g: Trace, x: Tensor) -> Tensor:
    return g(g.word("Add Add Sub Mul Mul Max Min"), *g.rng.sample([x, g.operand(x)], 2))


@maker(1.5, kinds="fi")
def divide(g: Trace, x: Tensor) -> Tensor:
    divisor = g.pick(abs(g.broadcast(x)) + g.number(x, 1), g.number(x, -2, 3))
    if g.rng.random() < 0.3:
        return g("Mod", x, divisor, fmod=int(x.dtype == f32) or g.flag())
    return g("Div", x, divisor)


@maker(2, kinds="fi")
def clip(g: Trace, x: Tensor) -> Tensor:
    low, high = g.number(x, 0, 0, -1, -0.3, 2), g.number(x, 1, 6, 0)
    return g("Clip", x, g.pick(low, low, None), g.pick(high, high, None))


@maker(1)
def power(g: Trace, x: Tensor) -> Tensor:
    if g.flag():
        return g("Pow", x, g.number(x, 0, 1, 2, 3))
    return g(g.word("Sqrt Log Reciprocal"), g("Add", g("Abs", x), g.number(x, 0.1, 1)))


@maker(1)
def rounding(g: Trace, x: Tensor) -> Tensor:
    return g(g.word("Floor Ceil Round Sign"), x)


@maker(1.5)
@maker(6, MANY_AXES)
def prelu(g: Trace, x: Tensor) -> Tensor:
    return g("PRelu", x, g.pick(g.broadcast(x), g.weights(*x.fixed_shape[1:-1], 1)))


@maker(1)
def gate(g: Trace, x: Tensor) -> Tensor:
    return g("Mul", g.pick(x, g.peer(x)), g(g.word("Sigmoid HardSigmoid"), x))


@maker(1, kinds="fi")
def compare(g: Trace, x: Tensor) -> Tensor:
    return g(g.word(COMPARISONS), *g.rng.sample([x, g.operand(x)], 2))


@maker(1.5, kinds="fi")
def where(g: Trace, x: Tensor) -> Tensor:
    condition = compare(g, x) if g.flag() else g.broadcast(x) > 0
    return g("Where", condition, *g.rng.sample([x, g.operand(x)], 2))


@maker(10, kinds="b")
def logic(g: Trace, x: Tensor) -> Tensor:
    return g(g.word("And Or Xor"), x, g.peer(x)) if g.flag() else g("Not", x)


@maker(1.5)
def cast_from_float(g: Trace, x: Tensor) -> Tensor:
    return g("Cast", x, to=g.pick(TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL))


@maker(15, kinds="ib")
def cast_to_float(g: Trace, x: Tensor) -> Tensor:
    return g("Cast", x, to=TensorProto.FLOAT)


# Infinities and NaN that the model tests for


@maker(1)
def guarded_infinity(g: Trace, x: Tensor) -> Tensor:
    zeros = g("Relu", x)
    y = g("Div", f32(g.pick(1, -2)), zeros) if g.flag() else g("Pow", zeros, g.number(x, -0.5, -1))
    return g("Where", g("IsInf", y), f32(0), y)


@maker(0.7, AXES)
def masked_softmax(g: Trace, x: Tensor) -> Tensor:
    hidden, lowest = g("Less", x, g.number(x, 0, 1)), f32(-np.inf)
    if g.flag():
        masked = g("Add", x, g("Where", hidden, lowest, f32(0)))
    else:
        masked = g("Where", hidden, lowest, x)
    y = g("Softmax", masked, axis=g.pick(-1, g.axis(x)))
    return g("Where", g("IsNaN", y), f32(0), y)


# Moves


@maker(6, MATRICES, "fib")
def transpose(g: Trace, x: Tensor) -> Tensor:
    return g("Transpose", x, perm=g.rng.sample(range(x.rank), x.rank))


@maker(4, kinds="fib")
def view(g: Trace, x: Tensor) -> Tensor:
    ones = [axis for axis in range(x.rank) if all(v.shape[axis] == 1 for v in x.values)]
    if ones and g.flag():
        return g("Squeeze", x, g.pick(ones, [g.pick(*ones)]))
    if not x.rank or g.flag():
        return g("Unsqueeze", x, [g.rng.randint(-x.rank - 1, x.rank)])
    if g.rng.random() < 0.3:
        return g("Flatten", x, axis=g.axis(x))
    kept = [0] * g.rng.randrange(x.rank)
    return g("Reshape", x, kept + g.pick([-1], [-1, x.fixed_shape[-1]], [2, -1], [1, -1, 1]))


@maker(1.5, AXES, "fib")
def computed_reshape(g: Trace, x: Tensor) -> Tensor:
    sizes = g.rng.sample([g.size(x, g.axis(x)), [-1], [1]], 3)
    return g("Reshape", x, g("Concat", *sizes, axis=0))


@maker(2, kinds="fi")
def shared_view(g: Trace, x: Tensor) -> Tensor:
    """An op that may work in place reads a view, and the viewed array is needed afterwards."""
    is_single = g.flag()
    first = g("ReduceMax", x) if is_single else g("Neg", x)
    shared = g("Add", first, g.number(x, 1, 2))
    viewed = g("Squeeze", shared) if is_single else view(g, shared)
    y = g(g.word("Add Sub Mul"), viewed, g.pick(x, g.operand(viewed)))
    return g(g.word("Add Mul"), y, shared)


@maker(4, AXES, "fib")
def strided_slice(g: Trace, x: Tensor) -> Tensor:
    axes, rows = g.axes(x)[:3], []
    for _ in axes:
        forward = g.pick(0, 0, 1, -2, -9), g.pick(END, END, -1, 2, 3), g.pick(1, 1, 2, 3)
        backward = g.pick(-1, -2, -3, 2, END), g.pick(-END, -END, -4, 0), g.pick(-1, -1, -2)
        rows.append(g.pick(forward, backward))
    starts, ends, steps = zip(*rows, strict=True)
    return g("Slice", x, starts, ends, axes, steps)


@maker(1, AXES, "fib")
def computed_slice(g: Trace, x: Tensor) -> Tensor:
    axis = g.axis(x)
    middle = g(g.word("Div Sub Mod"), g.size(x, axis), [g.pick(2, 3)])
    return g("Slice", x, *g.pick((middle, [END]), ([0], middle)), [axis])


@maker(1.5, AXES, "fib")
def split(g: Trace, x: Tensor) -> Tensor:
    first, second = g.several("Split", 2, x, axis=g.axis(x), num_outputs=2)
    g.tensors.append(first)
    return second


@maker(3, AXES, "fib")
def concat(g: Trace, x: Tensor) -> Tensor:
    return g("Concat", *g.rng.sample([x, x, g.peer(x)], g.pick(2, 3)), axis=g.axis(x))


@maker(2, AXES, "fib")
def gather(g: Trace, x: Tensor) -> Tensor:
    axis = g.axis(x)
    backwards = list(range(x.fixed_shape[axis]))[::-1]
    if g.rng.random() < 0.2:
        return g("GatherND", x, [[0] * min(x.rank, 2), [-1] * min(x.rank, 2)])
    return g("Gather", x, g.pick(0, -1, [-1, 0], [[0], [-1]], backwards), axis=axis)


@maker(5, kinds="i")
def look_up(g: Trace, x: Tensor) -> Tensor:
    if g.flag():
        return g("Gather", g.weights(9, 3), x)
    return g("OneHot", x, [4], np.array([0, 1], f32), axis=g.pick(0, -1))


@maker(2, AXES, "fi")
def pad(g: Trace, x: Tensor) -> Tensor:
    pads = [g.pick(0, 0, 0, 0, 1, 1, 2, -1) for _ in range(2 * x.rank)]
    mode = g.word("constant constant edge reflect wrap")
    if mode != "constant":  # ONNX does not say whether cropping or padding comes first
        pads = [abs(size) for size in pads]
    return g("Pad", x, pads, g.number(x, 0, 0, -2), mode=mode)


@maker(2, AXES, "fib")
def repeat(g: Trace, x: Tensor) -> Tensor:
    if g.flag():
        return g("Tile", x, [g.pick(1, 1, 2) for _ in x.shape])
    if g.flag():
        return g("Expand", g.operand(x), g("Shape", x))
    return g("Expand", x, [2 if size == 1 else 1 for size in (1, *x.shape)][g.flag() :])


@maker(0.5, MATRICES, "fi")
def triangle(g: Trace, x: Tensor) -> Tensor:
    return g("Trilu", x, g.pick(0, 1, -1), upper=g.flag())


@maker(2, AXES, "fi")
@maker(6, MANY_AXES)
def scatter(g: Trace, x: Tensor) -> Tensor:
    reduction = g.word("none add mul max min")
    if g.rng.random() < 0.3:
        indices = [[-1]] if reduction == "none" else [[0], [-1]]
        updates = g("Gather", g("Neg", x), [0] * len(indices))
        return g("ScatterND", x, indices, updates, reduction=reduction)
    axis = g.axis(x)
    indices_, updates = g("ArgMin", x, axis=axis), g("ReduceMax", x, [axis])
    return g("ScatterElements", x, indices_, updates, axis=axis, reduction=reduction)


# Sizes as values


@maker(1.5, AXES)
def positions(g: Trace, x: Tensor) -> Tensor:
    """Counts along the last axis, from an offset that is another size."""
    other = g.pick(*(y for y in g.tensors if y.rank))
    start = g("Gather", g("Shape", other), g.axis(other))
    limit = g("Add", start, g("Gather", g("Shape", x), -1))
    return g("Add", x, g("Cast", g("Range", start, limit, 1), to=TensorProto.FLOAT))


# Along axes


@maker(5, AXES, "fi")
def reduce(g: Trace, x: Tensor) -> Tensor:
    names = "Sum Max Min" + " Mean Mean Prod L1 L2 SumSquare LogSumExp" * (x.dtype == f32)
    return g("Reduce" + g.word(names), x, g.axes(x), keepdims=g.flag())


@maker(1, AXES, "fi")
def cumulate(g: Trace, x: Tensor) -> Tensor:
    return g("CumSum", x, g.axis(x), exclusive=g.flag(), reverse=g.flag())


@maker(1.5, AXES)
def rank_values(g: Trace, x: Tensor) -> Tensor:
    axis = g.axis(x)
    if g.flag():
        top = g.several("TopK", 2, x, [g.pick(1, 2)], axis=axis, largest=g.flag())
        return top[g.flag()]
    indices = g(g.word("ArgMax ArgMin"), x, axis=axis, select_last_index=g.flag())
    return g("GatherElements", x, indices, axis=axis) if g.flag() else indices


@maker(2, AXES)
def softmax(g: Trace, x: Tensor) -> Tensor:
    return g(g.word("Softmax LogSoftmax"), x, axis=g.axis(x))


@maker(1, AXES)
def log_probability(g: Trace, x: Tensor) -> Tensor:
    return g("Log", g(g.word("Softmax Sigmoid"), x))


@maker(1.5, AXES)
def layer_norm(g: Trace, x: Tensor) -> Tensor:
    if g.flag():
        axis = g.pick(-1, g.axis(x))
        return g("LayerNormalization", x, *g.weights(2, *x.shape[axis:]), axis=axis, epsilon=0.1)
    axes = g.axes(x)
    centred = g("Sub", x, g("ReduceMean", x, axes))
    variance = g("ReduceMean", g("Mul", centred, centred), axes)
    return g("Div", centred, g("Sqrt", g("Add", variance, f32(0.1))))


# Products


@maker(4, AXES)
def dense(g: Trace, x: Tensor) -> Tensor:
    width = g.pick(1, 3, 4, 64)
    if x.rank == 2 and g.flag():
        weights, bias = g.weights(width, x.shape[1]), g.weights(g.pick(1, width))
        return g("Gemm", x, weights, bias, transB=1, alpha=g.pick(1.0, -0.5), beta=g.pick(1.0, 2.0))
    y = g("MatMul", x, g.weights(x.shape[-1], width))
    return g("Add", y, g.weights(width)) if g.flag() else y


@maker(2, MATRICES)
def product(g: Trace, x: Tensor) -> Tensor:
    if g.flag():
        equation = g.word("...i,...i->... ...ij,...kj->...ik ...ij,...ik->...kj ...i,...j->...ji")
        return g("Einsum", x, g.peer(x), equation=equation)
    if g.flag():
        return g("MatMul", g.weights(*g.pick((), (3,), (1, 3)), x.shape[-2]), x)
    swapped = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    return g("MatMul", x, g("Transpose", x, perm=swapped))


# Windows


def _window(g: Trace, x: Tensor) -> dict[str, Any]:
    if x.rank not in SPATIAL:
        raise Unfit
    kernel = [g.rng.randint(1, 3) for _ in x.shape[2:]]
    window: dict[str, Any] = {"kernel_shape": kernel}
    window["strides"] = [g.pick(1, 1, 2, 3) for _ in kernel]
    if g.rng.random() < 0.3:
        return window | {"auto_pad": g.word("SAME_UPPER SAME_LOWER")}
    window["dilations"] = [g.pick(1, 1, 1, 2) for _ in kernel]
    return window | {"pads": [g.pick(size // 2, g.rng.randrange(size)) for size in kernel * 2]}


@maker(10, SPATIAL)
def conv(g: Trace, x: Tensor) -> Tensor:
    window, group = _window(g, x), g.pick(1, 1, x.shape[1], 2 - x.shape[1] % 2)
    width = group * g.pick(1, 2, 4)
    weights = g.weights(width, x.shape[1] // group, *window["kernel_shape"])
    return g("Conv", x, weights, g.pick(None, g.weights(width)), group=group, **window)


@maker(3, SPATIAL)
def conv_transpose(g: Trace, x: Tensor) -> Tensor:
    window, group = _window(g, x), g.pick(1, 1, x.shape[1])
    if "pads" in window:
        window["output_padding"] = [g.rng.randrange(stride) for stride in window["strides"]]
    weights, bias = g.weights(x.shape[1], 2, *window["kernel_shape"]), g.weights(2 * group)
    return g("ConvTranspose", x, weights, g.pick(None, bias), group=group, **window)


@maker(4, SPATIAL)
def pool(g: Trace, x: Tensor) -> Tensor:
    if g.rng.random() < 0.2:
        return g(g.word("GlobalAveragePool GlobalMaxPool"), x)
    window = _window(g, x)
    if "pads" in window:
        window["ceil_mode"] = g.flag()
        smallest = np.min([value.shape[2:] for value in x.values], 0)
        padded = smallest + np.reshape(window["pads"], (2, -1)).sum(0)
        if any(np.subtract(window["kernel_shape"], 1) * window["dilations"] >= padded):
            raise Unfit  # by ONNX the result is empty, but onnxruntime pools what there is
    if g.flag():
        return g("MaxPool", x, **window)
    # A dilated window may hold only padding, and the mean of nothing is undefined.
    counts_padding = int(2 in window.get("dilations", ())) or g.flag()
    return g("AveragePool", x, count_include_pad=counts_padding, **window)


@maker(3, SPATIAL)
def channel_norm(g: Trace, x: Tensor) -> Tensor:
    scale, bias, mean, spread = g.weights(4, x.shape[1])
    if g.flag():
        return g("BatchNormalization", x, scale, bias, mean, abs(spread) + 1)
    if g.flag():
        return g("InstanceNormalization", x, scale, bias, epsilon=0.1)
    grouped = g("Reshape", x, [0, 2, -1])  # as torch writes GroupNorm
    normal = g("InstanceNormalization", grouped, *g.weights(2, 2), epsilon=0.1)
    return g("Reshape", normal, g("Shape", x))


@maker(2, (3, 4))
def resize(g: Trace, x: Tensor) -> Tensor:
    return g(
        "Resize",
        x,
        None,
        np.array([1, 1, *(g.pick(1, 2, 2, 3, 0.5, 1.5) for _ in x.shape[2:])], f32),
        mode=g.word("nearest linear"),
        nearest_mode=g.word("floor ceil round_prefer_floor round_prefer_ceil"),
        coordinate_transformation_mode=g.word("half_pixel asymmetric align_corners"),
    )


@maker(4, (4,))
def pixel_shuffle(g: Trace, x: Tensor) -> Tensor:
    if x.shape[2] % 2 == x.shape[3] % 2 == 0 and g.flag():
        return g("SpaceToDepth", x, blocksize=2)
    if x.shape[1] % 4:
        x = g("Conv", x, g.weights(8, x.shape[1], 1, 1))
    return g("DepthToSpace", x, blocksize=2, mode=g.word("CRD CRD DCR"))


# Trained grids


@maker(2)
def pair(g: Trace, x: Tensor) -> Tensor:
    """The grids are narrow, so that values saturate and a lost pair shows."""
    zero = g.pick(np.int8(0), np.int8(-20), np.int8(-128), np.uint8(128), np.uint8(0))
    grid = f32(g.pick(0.004, 0.01, 0.03)), zero
    return g("DequantizeLinear", g("QuantizeLinear", x, *grid), *grid)


@maker(1.5)
def between_pairs(g: Trace, x: Tensor) -> Tensor:
    return pair(g, g.pick(activation, binary, view, reduce, pool, concat)(g, pair(g, x)))


@maker(1, (2, 3, 4))
def quantized_layer(g: Trace, x: Tensor) -> Tensor:
    is_conv = x.rank == 4
    shape = (4, x.shape[1], 1, 1) if is_conv else (x.shape[-1], 4)
    codes = g.numbers.integers(-127, 128, shape, np.int8)
    scales = f32(g.pick(0.005, [0.002, 0.004, 0.006, 0.008]))
    weights = g("DequantizeLinear", codes, scales, axis=0 if is_conv else 1)
    return pair(g, g("Conv" if is_conv else "MatMul", pair(g, x), weights))


# Control flow


@maker(1)
def branch_on_values(g: Trace, x: Tensor) -> Tensor:
    y, stem = g.peer(x), f"if{len(g.steps)}"
    bodies = {
        f"{side}_branch": onnx.parser.parse_graph(
            f"""{side} () => (float[] {stem}{side}) {{
                {stem}{side}_a = {g.word("Relu Tanh Neg Identity")}({x.name})
                {stem}{side} = {g.word("Add Mul")}({stem}{side}_a, {y.name})
            }}"""
        )
        for side in ("then", "else")
    }
    return g("If", g("Greater", g("ReduceMean", x), f32(0.05)), outer=[x, y], **bodies)


@maker(1, AXES)
def branch_on_size(g: Trace, x: Tensor) -> Tensor:
    """One branch fits only the size that the condition asks for."""
    size, stem = x.shape[-1], f"if{len(g.steps)}"
    op, shape = g.pick(("Add", [size]), ("MatMul", [size, size]))
    then = onnx.parser.parse_graph(
        f"fits () => (float[] {stem}a) {{ {stem}a = {op}({x.name}, {stem}w) }}"
    )
    then.initializer.append(onnx.numpy_helper.from_array(g.weights(*shape), f"{stem}w"))
    other = onnx.parser.parse_graph(f"other () => (float[] {stem}b) {{ {stem}b = Neg({x.name}) }}")
    condition = g("Equal", g.size(x, -1), [size])
    return g("If", condition, outer=[x], then_branch=then, else_branch=other)


@maker(0.5)
def loop(g: Trace, x: Tensor) -> Tensor:
    s = f"loop{len(g.steps)}"
    body = onnx.parser.parse_graph(
        f"""body (int64 {s}i, bool {s}go, float[] {s}old) => (bool {s}on, float[] {s}new) {{
            {s}on = Identity({s}go)
            {s}a = {g.word("Tanh Neg Relu")}({s}old)
            {s}new = Add({s}a, {x.name})
        }}"""
    )
    trips = g("Gather", g("Shape", x), g.axis(x)) if x.rank and g.flag() else g.pick(0, 1, 3)
    return g("Loop", trips, True, x, outer=[x], body=body)
