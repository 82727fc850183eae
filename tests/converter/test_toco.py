import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner

from converter.cli import main
from converter.cli.toco_flags import HONOURED, REFUSED, SWITCH, WITHOUT_EFFECT
from converter.cli.toco_keywords import Translation
from tests.tensorflow_models import const, graph_file, node, placeholder, unpacked
from tests.tflite_files import answers

GRAPH = "--graph_def_file=model.pbtxt"
UINT8 = f"{GRAPH} --inference_type=QUANTIZED_UINT8 --mean_values=128 --std_dev_values=64"
CODES = np.array([[0, 100, 200]], "u1")


def fake_quant(name, x, low, high):
    return node(name, "FakeQuantWithMinMaxArgs", x, min=f"f: {low}", max=f"f: {high}")


@pytest.fixture
def toco(tmp_path, monkeypatch):
    """The model adds one, and was trained with steps of 1/32 from -4."""
    monkeypatch.chdir(tmp_path)
    nodes = placeholder("x", -1, 3), const("one", "float_val: 1"), node("sum", "Add", "x", "one")
    graph_file(tmp_path, *nodes, fake_quant("y", "sum", -4, 127 / 32))

    def run(line, status=0, verify=False):
        words = ["toco", "--output_file=out", f"--verify={verify}", *line.split()]
        done = CliRunner().invoke(main, words, catch_exceptions=False)
        assert done.exit_code == status, done.stderr
        return done

    return run


def ports():
    file = Interpreter(model_content=Path("out").read_bytes())
    details = file.get_input_details() + file.get_output_details()
    return [(port["dtype"].__name__, *port["quantization"]) for port in details]


def output(x):
    return answers(Path("out").read_bytes(), [x])[0]


@pytest.mark.parametrize(
    "line",
    [
        f"{UINT8} --input_arrays=x --output_arrays=y --input_shapes=1,3",
        f"{GRAPH} --inference_type uint8 --mean_value 127.5 --std_dev_value 64 --batch_size 1",
        "--input_file model.pbtxt --input_format=TENSORFLOW_GRAPHDEF --output_format=TFLITE "
        "--inference_type=QUANTIZED_UINT8 --input_type=QUANTIZED_UINT8 --input_array=x "
        "--input_data_type=FLOAT --output_array=y --input_shape=1,3 --mean_value=128 "
        "--std_value=64 --allow_custom_ops --enable_select_tf_ops=false",
    ],
)
def test_both_dialects_give_integer_ports(toco, line):
    done = toco(line, verify=True)
    assert done.stderr == ""
    assert "x: uint8 [1, 3]" in done.stdout
    assert ports() == [("uint8", 1 / 64, 128), ("uint8", 1 / 32, 128)]
    assert output(CODES).tolist() == [[96, 146, 196]]


def test_int8_codes_have_their_own_mean(toco):
    toco(f"{GRAPH} --inference_type=INT8 --mean_values -28 --std_dev_values 64")
    assert ports() == [("int8", 1 / 64, -28), ("int8", 1 / 32, 0)]


def test_the_input_type_may_differ_from_the_inference_type(toco):
    toco(f"{UINT8} --inference_input_type=FLOAT")
    assert [port[0] for port in ports()] == ["float32", "uint8"]
    toco(UINT8.replace("inference_type", "inference_input_type"))
    assert ports() == [("uint8", 1 / 64, 128), ("float32", 0, 0)]
    assert output(CODES).tolist() == [[-1, 0.5625, 2.125]]


def test_without_mean_and_std(toco, tmp_path):
    assert "--mean_values" in toco(f"{GRAPH} --inference_type=UINT8", 2).stderr
    assert "mean 0 and std 1" in toco("--input_file=model.pbtxt --inference_type=UINT8").stderr
    assert ports()[0] == ("uint8", 1, 0)
    graph_file(tmp_path, placeholder("x", 3), fake_quant("q", "x", -1, 127 / 128))
    toco("--input_file=model.pbtxt --inference_type=UINT8")
    assert ports()[0] == ("uint8", 1 / 128, 128)


def test_default_ranges(toco):
    toco(f"{UINT8} --output_arrays=sum", 2)
    toco(f"{UINT8} --output_arrays=sum --default_ranges_min -8 --default_ranges_max=7.9375")
    assert ports()[1] == ("uint8", 1 / 16, 128)


@pytest.mark.parametrize(("ending", "want"), [("", 11), ("=true", 11), (" False", 127 / 32)])
def test_switches(toco, ending, want):
    toco(f"--drop_fake_quant{ending} {GRAPH}")
    assert output(np.full((1, 3), 10, "f"))[0, 0] == want


def test_a_saved_model_gives_one_signature(toco, tmp_path):
    toco(f"--saved_model_dir={unpacked('two_signatures', tmp_path).name}")
    assert list(Interpreter("out").get_signature_list()) == ["serving_default"]
    assert (
        "'train'" in toco("--saved_model_dir=two_signatures --saved_model_tag_set=train", 2).stderr
    )


@pytest.mark.parametrize(
    ("flags", "keyword", "want"),
    [
        ({"post_training_quantize": True}, "quantize", "dynamic-int8"),
        ({"post_training_quantize": True, "quantize_to_float16": True}, "quantize", "float16"),
        ({"inference_type": "uint8"}, "share_concat_ranges", True),
        (
            {"inference_type": "uint8", "input_file": None, "graph_def_file": "model.pbtxt"},
            "share_concat_ranges",
            False,
        ),
    ],
)
def test_keywords(toco, flags, keyword, want):
    common = {"input_file": "model.pbtxt", "output_file": "out"}
    stats = {"mean_values": [0], "std_dev_values": [1]}
    assert Translation(common | stats | flags).keywords()[keyword] == want


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *((f"--{f.name}" + "=1" * (f.form is not SWITCH), f.text) for f in REFUSED),
        ("--target_ops=TFLITE_BUILTINS,SELECT_TF_OPS", "Flex"),
        ("--output_format=TENSORFLOW_GRAPHDEF", "TFLITE|GRAPHVIZ_DOT"),
        ("--input_format=TFLITE", "does not agree"),
        ("--saved_model_dir=.", "exactly one"),
        ("--default_ranges_min=0", "needs --default_ranges_max"),
        ("--quantize_to_float16", "needs --post_training_quantize"),
        ("--post_training_quantize --inference_type=INT8", "--inference_type=FLOAT"),
        ("--input_arrays=x --input_shapes=1,3:1,3", "one entry for each"),
        ("--input_array=x --input_arrays=sum", "given twice"),
        ("--input_data_types=INT32", "'x' is float32"),
        ("--inference_type=UINT8 --mean_values=-1 --std_values=1", "from 0 to 255"),
        ("--inference_type=UINT8 --mean_values=1 --std_values=0", "positive"),
        ("--output_arrays=z --dump_graphviz_dir=.", "no tensor named 'z'"),
        ("--dump_graphviz_dir=missing", "cannot be written"),
        ("--no_such_flag", "No such option"),
    ],
)
def test_a_refusal_gives_the_reason_and_writes_nothing(toco, tmp_path, flags, message):
    assert message in toco(f"{GRAPH} {flags}", 2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model.pbtxt"]


def test_each_flag_without_effect_says_so(toco):
    names = [flag.name for flag in WITHOUT_EFFECT]
    names += ["mean_values", "std_dev_values", "default_ranges_min", "default_ranges_max"]
    names += ["change_concat_input_ranges", "saved_model_signature_key"]
    done = toco(" ".join([GRAPH, *(f"--{name}=1" for name in names)]))
    assert sorted(re.findall(r"^Note: --(\w+) has no effect", done.stderr, re.M)) == sorted(names)


def test_graphviz(toco):
    toco(f"{UINT8} --output_format=GRAPHVIZ_DOT --dump_graphviz_dir=.")
    dot = Path("out").read_text()
    labels = dict(re.findall(r'(\w+) \[label="(\w+)', dot))
    edges = {(labels[a], labels[b]) for a, b in re.findall(r"(\w+) -> (\w+)", dot)}
    assert {("x", "ADD"), ("ADD", "y")} <= edges
    assert r"x\nuint8 [?, 3]\nscale 0.015625, zero point 128" in dot
    assert Path("toco_AFTER_TRANSFORMATIONS.dot").read_text() == dot
    assert "FAKE_QUANT" in Path("toco_AT_IMPORT.dot").read_text()


def test_names_stay_text_in_graphviz(toco, tmp_path):
    graph_file(tmp_path, placeholder("x", 3), node(r"a\"];\n&lt;\\N", "Relu", "x"))
    toco(f"{GRAPH} --output_format=GRAPHVIZ_DOT")
    assert r'[label="a\"];\\n&amp;lt;\\N\nfloat32 [3]"' in Path("out").read_text()


def test_the_manual_names_every_spelling():
    manual = (Path(__file__).parents[2] / "docs" / "toco.md").read_text()
    spellings = {s for flag in HONOURED + WITHOUT_EFFECT + REFUSED for s in flag.spellings.split()}
    assert spellings <= set(re.findall(r"--(\w+)", manual))


def test_unsafe_weights_are_named_and_then_nudged(toco, tmp_path):
    graph_file(
        tmp_path,
        placeholder("x", 1, 1, 1, 3),
        const("w", "float_val: [-1, -1, 0.5]", 1, 1, 3, 1),
        fake_quant("weights", "w", -1, 127 / 128),
        node(
            "c", "Conv2D", "x", "weights", strides="list { i: [1, 1, 1, 1] }", padding='s: "SAME"'
        ),
        fake_quant("y", "c", -4, 127 / 32),
    )
    nudging = "--allow_nudging_weights_to_use_fast_gemm_kernel"
    refusal = toco(UINT8, 1).stderr
    assert "the array 'w'" in refusal
    assert nudging in refusal
    toco(f"{UINT8} {nudging}")
    assert output(CODES[None, None]).item() == round(128 + 32 * (2 + 0.4375 * 127 / 128 + 0.5625))
