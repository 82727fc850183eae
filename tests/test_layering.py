"""Imports point only downward: converter -> graph_transforms -> schemas."""

import ast
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def imports_of(package: str) -> dict[str, Path]:
    """Each top-level module that the package imports, with one file that does."""
    found = {}
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found |= {alias.name.partition(".")[0]: path for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                found[package if node.level else node.module.partition(".")[0]] = path
    return found


@pytest.mark.parametrize("package", ["schemas", "graph_transforms"])
def test_lower_packages_need_only_numpy_and_what_lies_below(package):
    allowed = {package, "schemas", "numpy", *sys.stdlib_module_names}
    assert {name: path for name, path in imports_of(package).items() if name not in allowed} == {}


def test_converter_imports_no_training_framework_and_nothing_above_it():
    imported = imports_of("converter").keys()
    assert "schemas" in imported
    assert not imported & {"tensorflow", "torch", "sympy", "tests", "tools"}
