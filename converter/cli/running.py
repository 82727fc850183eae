"""What every command does with results, warnings and errors."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from converter import ConversionError, ConversionWarning, convert
from converter.text import printable, render


@contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except ConversionError as error:
        click.echo("\n".join(map(printable, f"Error: {error}".split("\n"))), err=True)
        sys.exit(error.exit_status)


def convert_and_print(source: str, destination: str, as_json: bool, **keywords: Any) -> None:
    with exit_on_error(), warnings.catch_warnings(action="ignore", category=ConversionWarning):
        report = convert(source, destination, progress=sys.stderr.isatty(), **keywords).report
    click.echo(report.to_json() if as_json else render(report, warnings=False))
    for warning in report.warnings:
        click.echo(f"Warning: {printable(warning)}", err=True)
