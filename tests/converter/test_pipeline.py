"""What the steps of a conversion owe each other."""

import pickle

import numpy as np
import pytest

from converter import convert, validate
from converter.runtimes.process import WorkerProcess
from graph_transforms import passes
from graph_transforms.simplify import RULES
from schemas import ops
from schemas.check import BrokenGraph
from tests.onnx_models import assert_matches, model, op_counts
from tests.quantized import normal

CONVS = model(
    """(float[1,8,9,9] x) => (float[1,4,7,7] y) { a = Conv(x, w) b = Conv(a, v) y = Relu(b) }""",
    w=normal(8, 8, 3, 3),
    v=normal(4, 8, 1, 1),
)


def unary(op):
    return model(f"(float[1,4] x) => (float[1,4] y) {{ y = {op}(x) }}")


def test_one_switch_dumps_the_graph_after_the_import_and_each_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("TOUCAN_DUMP_IR", str(tmp_path))
    convert(CONVS, verify=False)
    dumps = {path.stem.partition("-")[2]: path.read_text() for path in sorted(tmp_path.iterdir())}
    assert next(iter(dumps)) == "import"
    assert list(dumps)[-1] == passes.FINALIZE[-1].run.__name__
    assert "= RELU(" in dumps["import"] and "fused_activation_function=RELU" in dumps["fuse"]


def test_the_check_names_the_pass_that_broke_the_graph(monkeypatch):
    def faulty(op):
        op.output.shape = (4, 1)

    monkeypatch.setitem(RULES.by_spec, ops.TANH, [faulty])
    with pytest.raises(BrokenGraph, match="After simplify"):
        convert(unary("Tanh"), verify=False)


def test_codes_are_decoded_inside_a_branch():
    proto = model(
        """(int8[4] x, bool c) => (float[4] y) {
            y = If(c) <
                then_branch = t () => (float[4] a) { a = DequantizeLinear(x, s) },
                else_branch = e () => (float[4] b) { b = Cast<to = 1>(x) }
            >
        }""",
        s=0.5,
    )
    for taken in (True, False):
        assert_matches(proto, {"x": np.int8([-128, -1, 3, 127]), "c": np.array(taken)})


@pytest.mark.parametrize("option", [{"per_channel_dense": True}, {"max_runtime_version": "99.0"}])
def test_unrelated_options_leave_a_float_file_as_it_is(option):
    plain = convert(CONVS, verify=False).model
    assert op_counts(plain)["CONV_2D"] == 1
    assert convert(CONVS, verify=False, **option).model == plain


def test_a_file_that_divides_by_its_mask_fails_against_one_that_multiplies():
    text = "(float[1,8] x, float[1,8] mask) => (float[1,8] y) {{ y = {}(x, mask) }}"
    wrong = convert(model(text.format("Div")), verify=False).model
    assert [f.rule for f in validate(wrong, against=model(text.format("Mul"))).findings] == [
        "mismatch"
    ]


def test_a_generator_may_reuse_its_buffer():
    def samples():
        buffer = np.zeros((1, 4), np.float32)
        for value in (-1, 1):
            buffer[:] = value
            yield buffer

    files = [convert(unary(op), verify=False).model for op in ("Relu", "Abs")]
    report = validate(files, against=unary("Relu"), samples=samples())
    assert [file.ok for file in report.files] == [True, False]


@pytest.mark.parametrize("moment", [3, 30, 60])
def test_tuning_survives_the_death_of_its_worker(monkeypatch, moment):
    options = {"quantize": "int8", "calibration": normal(16, 1, 8, 9, 9), "verify": False}
    undisturbed, send, requests = convert(CONVS, **options).model, WorkerProcess.send, []

    def fatal_send(worker, *request):
        requests.append(request)
        if len(requests) == moment:
            worker._process.kill()
        send(worker, *request)

    monkeypatch.setattr(WorkerProcess, "send", fatal_send)
    assert convert(CONVS, **options).model == undisturbed
    assert len(requests) > moment


def test_a_result_can_be_pickled(tmp_path):
    for destination in (None, tmp_path / "m.tflite"):
        result = convert(unary("Abs"), destination, verify=False)
        assert pickle.loads(pickle.dumps(result)).model == result.model
