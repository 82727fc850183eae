"""GraphDefs from a few lines of text, and SavedModels with the answers that TensorFlow gave."""

import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import converter

FIXTURES = Path(__file__).parent / "fixtures" / "tensorflow"


def node(name, op, *inputs, field="node", **attributes):
    """Attributes are AttrValues in text, as `axis="i: 1"`."""
    edges = " ".join(f'input: "{each}"' for each in inputs)
    pairs = " ".join(f'attr {{ key: "{k}" value {{ {v} }} }}' for k, v in attributes.items())
    return f'{field} {{ name: "{name}" op: "{op}" {edges} {pairs} }}\n'


def dims(shape):
    return " ".join(f"dim {{ size: {size} }}" for size in shape)


def placeholder(name, *shape, dtype="FLOAT"):
    return node(name, "Placeholder", dtype=f"type: DT_{dtype}", shape=f"shape {{ {dims(shape)} }}")


def const(name, values, *shape, dtype="FLOAT", after=()):
    """`values` are fields of a TensorProto in text."""
    tensor = f"tensor {{ dtype: DT_{dtype} tensor_shape {{ {dims(shape)} }} {values} }}"
    return node(name, "Const", *after, dtype=f"type: DT_{dtype}", value=tensor)


def graph_file(folder, *nodes):
    path = folder / "model.pbtxt"
    path.write_text("".join(nodes))
    return path


def unpacked(name, folder):
    with zipfile.ZipFile(FIXTURES / f"{name}.zip") as archive:
        archive.extractall(folder / name)
    return folder / name


def answers(model, signature):
    """Pairs of inputs and outputs."""
    trials = defaultdict(lambda: {"in": {}, "out": {}})
    with np.load(model / "answers.npz") as archive:
        for key, value in archive.items():
            name, trial, side, port = key.split("/")
            if name == signature:
                trials[trial][side][port] = value
    assert trials
    return [(trial["in"], trial["out"]) for trial in trials.values()]


def run(result, signature="serving_default", **inputs):
    return Interpreter(model_content=result.model).get_signature_runner(signature)(**inputs)


def convert(path, **options):
    return converter.convert(path, verify=False, **options)


def assert_answers(result, model, signature):
    runner = Interpreter(model_content=result.model).get_signature_runner(signature)
    for inputs, expected in answers(model, signature):
        got = runner(**inputs)
        assert got.keys() == expected.keys()
        for name, want in expected.items():
            np.testing.assert_allclose(got[name], want, 1e-4, 1e-5, strict=True)
