"""`toucan toco`: the command lines of `toco` and `tflite_convert`."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from converter.cli.running import convert_quietly, exit_on_error, print_report
from converter.cli.toco_flags import HONOURED, REFUSED, WITHOUT_EFFECT, option
from converter.reports.text import printable

DUMPS = ("toco_AT_IMPORT.dot", "toco_AFTER_TRANSFORMATIONS.dot")


@click.command(params=[option(flag) for flag in (*HONOURED, *WITHOUT_EFFECT, *REFUSED)])
def toco(**flags: Any) -> None:
    """Run a command line of toco or tflite_convert.

    Their flags that are not listed here are refused with the reason, or say that they have no
    effect.
    """
    from converter.cli.toco_keywords import Translation
    from converter.reports.graphviz import to_dot
    from converter.system.atomic import atomic_file
    from converter.tflite.reader import read_model

    with exit_on_error(), ExitStack() as stack:
        job = Translation(flags)
        keywords = job.keywords()
        for note in job.notes:
            click.echo(f"Note: {printable(note)}", err=True)
        folder = flags["dump_graphviz_dir"]
        paths = [Path(flags["output_file"]), *(Path(folder, name) for name in DUMPS if folder)]
        output, *dumps = (stack.enter_context(atomic_file(path, job.path)) for path in paths)

        report = convert_quietly(job.path, output.path, **keywords)
        if dumps:
            output_dot = to_dot(read_model(output.path))
            for draft, text in zip(dumps, (to_dot(job.imported), output_dot), strict=True):
                draft.write_text([text])
        if flags["output_format"] == "GRAPHVIZ_DOT":
            output.write_text([to_dot(read_model(output.path))])
        for draft in (*dumps, output):
            draft.commit()
    print_report(replace(report, destination=str(paths[0]), file_bytes=paths[0].stat().st_size))
