"""ONNX's own operator cases. `python -m tests.backend_cases` records which of them are refused."""

import re
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import converter
from tests.onnx_models import run_litert

# Every case is named, so that a new refusal can be told from a case of a newer onnx.
RECORD = Path(__file__).parent / "fixtures/onnx_backend.txt"
LEFT_OUT = (
    "_expanded",  # another case, with the op's function body in its place
    "bernoulli",  # the stored outputs are one random draw
    "log1p_near_negative_one_float64",  # the input rounds to -1 in float32
    # The stored output disagrees with the operator's text, and with onnxruntime.
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
)
# Models hold shapes, axes and weights as constants. Most ops take those after one operand of data.
ONLY_PARAMETERS = re.compile(r".*Window|ConstantOfShape|MelWeightMatrix|Range")
ONLY_DATA = re.compile(
    r"Add|Sub|Mul|Div|Mod|Pow|Sum|Mean|Max|Min|And|Or|Xor|Bit.*|Equal|Less.*|Greater.*|Where"
    r"|Concat|MatMul|Einsum|Attention|Gather.*|Scatter.*|GridSample"
)


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def has_plain_ports(graph):
    codes = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    types = (onnx.helper.tensor_dtype_to_np_dtype(code) for code in codes)
    return 0 not in codes and all(issubclass(t.type, np.number | np.bool_) for t in types)


def all_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    return {
        case.name.removeprefix("test_"): case
        for case in cases
        if has_plain_ports(case.model.graph) and not any(word in case.name for word in LEFT_OUT)
    }


def first_parameter(graph):
    """Operands before it stay inputs, so that folding constants cannot pass a case."""
    op_type = graph.node[0].op_type
    if ONLY_DATA.fullmatch(op_type):
        return len(graph.input)
    return 0 if ONLY_PARAMETERS.fullmatch(op_type) else 1


def is_refused(case):
    """Fails if the case converts and gives other outputs than the stored ones."""
    proto = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph, (given, expected) = proto.graph, case.data_sets[0]
    inputs = {port.name: as_array(x) for port, x in zip(graph.input, given, strict=True)}
    while len(graph.input) > first_parameter(case.model.graph):
        name = graph.input.pop().name
        graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(name), name))
    try:
        with warnings.catch_warnings(action="ignore", category=converter.ConversionWarning):
            content = converter.convert(proto, verify=False).model
    except converter.UnsupportedError:
        return True
    got = run_litert(content, inputs)
    for port, stored in zip(graph.output, expected, strict=True):
        assert_close(got[port.name], as_array(stored), f"{case.name}: {port.name}")
    return False


def assert_close(got, want, place):
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want, place, strict=True)
        return
    # XNNPACK clamps infinity, and need not pass NaN on.
    limit = min(float(np.finfo(want.dtype).max), 1e30)
    assert (got.shape, got.dtype) == (want.shape, want.dtype), place
    got, want = (np.clip(x[~np.isnan(want)], -limit, limit) for x in (got, want))
    rtol, atol = (1e-2, 2e-3) if want.dtype == np.float16 else (1e-3, 1e-5)
    np.testing.assert_allclose(got, want, rtol, atol, err_msg=place)


def recorded():
    """By case, whether it is refused."""
    rows = map(str.split, RECORD.read_text().splitlines())
    return {name: verdict == "refused" for verdict, name in rows}


def main():
    before = recorded()
    now = {name: is_refused(case) for name, case in all_cases().items()}
    if lost := [name for name in now if now[name] and before.get(name) is False]:
        sys.exit(f"These cases used to convert, and are now refused: {', '.join(lost)}")
    rows = (f"{'refused' if no else 'converts'} {name}\n" for name, no in (before | now).items())
    RECORD.write_text("".join(sorted(rows)))
    print(f"{sum(now.values())} of {len(now)} cases are refused")


if __name__ == "__main__":
    main()
