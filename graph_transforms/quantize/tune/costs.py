"""Rough prices of running operators in each mode, good enough to rank choices."""

from graph_transforms.modes import INTEGER_MODES
from graph_transforms.quantize.plan.weights import is_layer
from graph_transforms.quantize.plan.widths import BITS, channel_axis, float_constants, reads_codes
from schemas import dims
from schemas.graph import Array, Operator

ELEMENT_TIME = 16  # of an elementwise op or a conversion, in int8 multiply-accumulates
FLOAT_TIME, DYNAMIC_TIME = 2.5, 1.25
INT16_ELEMENT_TIME, INT16_PRODUCT_TIME = 8.0, 24.0  # against int8
WEIGHT_BITS = {**BITS, "uint8": 8, "float16": 16, "float32": 32}


def weights_of(op: Operator) -> list[Array]:
    constants = float_constants(op).items()
    return [array for index, array in constants if channel_axis(op, index) is not None]


def bytes_of(op: Operator, mode: str) -> float:
    return sum(dims.nominal_size(array.shape) for array in weights_of(op)) * WEIGHT_BITS[mode] / 8


def time_of(op: Operator, mode: str) -> float:
    elements, products = conversion_time(op.output), 0
    if is_layer(op):
        weights, axis = op.inputs[1], op.spec.operand(1).channel_axis
        one_channel = tuple(size for index, size in enumerate(weights.shape) if index != axis)
        products = dims.nominal_size(op.output.shape) * dims.nominal_size(one_channel)
    if mode == "int16x8":
        return elements * INT16_ELEMENT_TIME + products * INT16_PRODUCT_TIME
    if mode in INTEGER_MODES:
        return elements + products
    return (elements + products) * (
        DYNAMIC_TIME if mode in BITS and reads_codes(op) else FLOAT_TIME
    )


def conversion_time(array: Array) -> int:
    return dims.nominal_size(array.shape) * ELEMENT_TIME
