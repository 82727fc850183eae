"""What every command does with results, warnings and errors."""

from __future__ import annotations

import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from converter import ConversionError, ConversionWarning, convert
from converter.cli.values import ending_in
from converter.reports.text import printable, render
from converter.system.exhaustion import exhaustion_explained

if TYPE_CHECKING:
    from converter.reports.report import Report

report_option = click.option(
    "--report",
    "report_path",
    metavar="FILE.html",
    callback=ending_in(".html", ".htm"),
    help="Also write the report as a page with charts.",
)


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Unwinding removes temporary files and ends child processes. The status is the shell's."""
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            is_ignored = signal.getsignal(number) in (signal.SIG_IGN, None)
            if threading.current_thread() is threading.main_thread() and not is_ignored:
                usual = signal.signal(number, lambda received, _: sys.exit(128 + received))
                stack.callback(signal.signal, number, usual)
        yield


@contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        with _exit_on_signals(), exhaustion_explained():
            yield
    except ConversionError as error:
        click.echo("\n".join(map(printable, f"Error: {error}".split("\n"))), err=True)
        sys.exit(error.exit_status)


def convert_quietly(source: str | Path, destination: str | Path, **keywords: Any) -> Report:
    with warnings.catch_warnings(action="ignore", category=ConversionWarning):
        return convert(source, destination, progress=sys.stderr.isatty(), **keywords).report


def print_report(report: Report, as_json: bool = False) -> None:
    click.echo(report.to_json() if as_json else render(report, warnings=False))
    for warning in report.warnings:
        click.echo(f"Warning: {printable(warning)}", err=True)
