"""The table of keywords agrees with the signatures, the groups and the docs."""

import inspect
import re
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path

import pytest

from converter import convert, validate
from converter.cli import main
from converter.options.groups import Options, ValidateOptions
from converter.options.table import CONVERT, VALIDATE, fill

DOCS = Path(__file__).parents[3] / "docs"
TABLES = [(convert, CONVERT, Options), (validate, VALIDATE, ValidateOptions)]


def defaults_of(function):
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}


def leaves(group):
    for field in fields(group):
        value = getattr(group, field.name)
        if is_dataclass(value):
            yield from leaves(value)
        else:
            yield f"{type(group).__name__}.{field.name}", field, value


def place_of(row):
    return row.place if "." in row.place else f"{row.place}.{row.name}"


@pytest.mark.parametrize(("function", "table", "group"), TABLES)
def test_each_keyword_has_one_row_and_one_field(function, table, group):
    assert sorted(row.name for row in table) == sorted(defaults_of(function))
    places = {place for place, _, _ in leaves(fill(group, table, defaults_of(function)))}
    assert len(places & set(map(place_of, table))) == len(table)


@pytest.mark.parametrize(("function", "table", "group"), TABLES)
def test_groups_have_the_defaults_of_the_signature(function, table, group):
    for place, field, value in leaves(fill(group, table, defaults_of(function))):
        if field.default is not MISSING:
            plain = tuple(value) if isinstance(value, list) else value
            assert (plain or None) == (field.default or None), place


def documented(page, heading):
    """The cells of the first table below a heading."""
    text = (DOCS / page).read_text("utf-8").partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return [line.split("|")[1:-1] for line in text.splitlines() if line.startswith("| ")][1:]


def flags_of(command):
    return {each.name: {*each.opts, *each.secondary_opts} for each in main.commands[command].params}


def test_usage_lists_each_keyword_of_convert_beside_its_flag():
    flags, listed = flags_of("convert"), []
    for keywords, spellings, _ in documented("usage.md", "Keywords and flags"):
        names = re.findall(r"`(\w+)", keywords)
        listed += names
        real = [flags[name] for name in names or flags if name in flags]
        shown = set(re.findall(r"`(--[\w-]+)", spellings))
        assert shown <= set().union(*real), keywords
        assert not names or all(shown & each for each in real), keywords
    assert sorted(listed) == sorted(row.name for row in CONVERT)


def test_ci_lists_the_flags_that_only_validate_has():
    real = set().union(*flags_of("validate").values()) - {"files"}
    shown = {re.search(r"--[\w-]+", flag)[0] for flag, _ in documented("ci.md", "Flags")}
    assert real - set().union(*flags_of("convert").values()) <= shown <= real


@pytest.mark.parametrize(
    ("text", "count"), [("8.2MB", 8_200_000), ("1.005kB", 1005), ("1.5MiB", 1_572_864), ("7.", 7)]
)
def test_a_size_with_decimals_is_exact(text, count):
    options = fill(ValidateOptions, VALIDATE, defaults_of(validate) | {"max_size": text})
    assert options.budgets.max_size == count
