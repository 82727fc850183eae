"""What every command does with reports, errors and the files beside its result."""

from __future__ import annotations

import signal
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from converter.api import ConversionWarning
from converter.cli.wording import as_flags, with_flags
from converter.reports.text import laid_out, printable
from converter.system.exhaustion import exhaustion_explained
from schemas.diagnostics import ConversionError, InputError

if TYPE_CHECKING:
    from converter.reports.report import Report
    from converter.system.atomic import AtomicFile


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Also mutes Python's warnings of a conversion, as the printed report has them."""
    with ExitStack() as stack, warnings.catch_warnings(action="ignore", category=ConversionWarning):
        # Unlike a kill, an exit removes temporary files and ends child processes.
        for number in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            is_ignored = signal.getsignal(number) in (signal.SIG_IGN, None)
            if threading.current_thread() is threading.main_thread() and not is_ignored:
                usual = signal.signal(number, lambda received, _: sys.exit(128 + received))
                stack.callback(signal.signal, number, usual)
        try:
            with exhaustion_explained():
                yield
        except ConversionError as error:
            lines = f"Error: {with_flags(str(error))}".split("\n")
            click.echo("\n".join(map(printable, lines)), err=True)
            sys.exit(error.exit_status)


@contextmanager
def side_files(
    paths: Iterable[Path | None], in_use: Iterable[str | None]
) -> Iterator[dict[Path, AtomicFile]]:
    """Fails at once if one cannot be written, or is a file that the command reads or writes."""
    taken = [Path(path) for path in in_use if path]
    with ExitStack() as stack:
        files: dict[Path, AtomicFile] = {}
        for path in filter(None, paths):
            # Slow to import, and most commands have no side file.
            from converter.system.atomic import atomic_file, is_same_file

            if any(is_same_file(path, other) for other in [*taken, *files]):
                raise InputError(f"{path} has another use in this command. Choose another name.")
            files[path] = stack.enter_context(atomic_file(path))
        yield files


def print_report(report: Report, as_json: bool = False) -> None:
    from converter.reports.report import report_sections

    sections = report_sections(replace(report, warnings=()), as_flags)
    click.echo(report.to_json() if as_json else laid_out(sections))
    for warning in report.warnings:
        click.echo(f"Warning: {printable(warning)}", err=True)
    if report.next_step and not as_json:
        click.echo(report.next_step)
