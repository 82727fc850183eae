"""The interface may grow, but each line of released_interface.txt stays true.

At a release, `python -m tests.test_interface` prints the new list.
"""

import inspect
import re
from dataclasses import is_dataclass
from pathlib import Path

import click
import numpy as np
import pytest

import converter
from converter.cli import main
from tests.onnx_models import model

HERE = Path(__file__).parent
LEFT_TO_CPU = {"target": "ethos-u", "fallback": "cpu", "verify": False}


def names():
    for name in converter.__all__:
        yield name
        found = getattr(converter, name)
        if isinstance(found, type):
            yield from (f"{name} is a {base.__name__}" for base in found.__mro__[1:-2])
        if hasattr(found, "exit_status"):
            yield f"{name} exits with {found.exit_status}"
            yield from attributes_of(name, found("message"), ignored=dir(Exception))


def parameters():
    for function in (converter.convert, converter.validate):
        for index, each in enumerate(inspect.signature(function).parameters.values()):
            position = "" if each.kind is each.KEYWORD_ONLY else f" {index}"
            default = "required" if each.default is each.empty else f"= {each.default!r}"
            yield f"{function.__name__} {each.name} {each.kind.name}{position} {default}"


def attributes_of(path, value, ignored=()):
    """By path, as the classes' own names are not public."""
    for name in dir(value):
        if name.startswith("_") or name in ignored:
            continue
        found = getattr(value, name)
        if inspect.ismethod(found) and found.__self__ is not value:  # a constructor
            continue
        yield f"{path}.{name}{'()' if inspect.ismethod(found) else ''}"
        for item in found if isinstance(found, tuple) else [found]:
            if is_dataclass(item):
                yield from attributes_of(f"{path}.{name}", item)


def attributes():
    """Between them, these results hold an item in each of their lists."""
    random = np.random.default_rng(0)
    source = model(
        "(float[1,4] x) => (float[1,4] y) { h = MatMul(x, w) y = Sin(h) }",
        w=random.standard_normal((4, 4), np.float32),
    )
    samples = {"x": random.standard_normal((16, 4), np.float32)}
    quantized = converter.convert(source, quantize="int8", calibration=samples)
    yield from attributes_of("convert", quantized)
    checked = converter.validate(quantized.model, against=source, max_size=1)
    yield from attributes_of("validate", checked)
    source = model("(float[1,4] x) => (bool[1,4] y) { y = IsNaN(x) }")
    yield from attributes_of("convert", converter.convert(source, **LEFT_TO_CPU))


def flags():
    for command in (main, *main.commands.values()):
        context = click.Context(command, **main.context_settings)
        for each in command.get_params(context):
            if isinstance(each, click.Argument):
                yield f"{command.name} takes {'arguments' if each.nargs < 0 else 'an argument'}"
                continue
            if each.is_flag:
                use = "is a switch"
            else:
                use = "may take a value" if each.flag_value == "true" else "takes a value"
            for spelling in (*each.opts, *each.secondary_opts):
                yield f"{command.name} {spelling} {use}"
                if each.multiple and not each.is_flag:
                    yield f"{command.name} {spelling} {use}, and repeats"


def rules():
    """test_rule_list.py ties this page to the code."""
    page = (HERE.parent / "docs/rules.md").read_text("utf-8")
    return re.findall(r"^\| `([\w-]+)` \|", page, re.MULTILINE)


PARTS = (names, parameters, attributes, flags, rules)


def facts(part):
    return {f"{part.__name__}: {fact}" for fact in part()}


@pytest.mark.filterwarnings("ignore::converter.ConversionWarning")
@pytest.mark.parametrize("part", PARTS)
def test_nothing_released_is_removed_or_changed(part):
    lines = (HERE / "released_interface.txt").read_text("utf-8").splitlines()
    released = {line for line in lines if line.startswith(f"{part.__name__}: ")}
    assert released
    assert sorted(released - facts(part)) == []


if __name__ == "__main__":
    print(*(line for part in PARTS for line in sorted(facts(part))), sep="\n")
