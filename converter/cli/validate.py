"""`toucan validate`: the keywords of `validate()` as flags."""
# fmt: off

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

import converter
from converter.cli.running import exit_on_error, report_option
from converter.cli.values import by_name, numbers, parsed, shape


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE.tflite...")
@click.option("--against", metavar="SOURCE", help="Compare with this model's outputs.")
@click.option("--expected", metavar="OUTPUTS.npz", help="Compare with these. Needs --samples.")
@click.option("--input-shape", "input_shapes", multiple=True, metavar="NAME=1,3,224,224",
              callback=by_name(shape), help="Pin an input of the source. Repeatable.")
@click.option("--samples", metavar="PATH", help="Inputs to run on. Default: seeded values.")
@click.option("--max-samples", type=int, metavar="N", help="Use at most so many. Default: 500.")
@click.option("--pixel-mean", metavar="M[,M,M]", callback=parsed(numbers), help="As in convert.")
@click.option("--pixel-std", metavar="S[,S,S]", callback=parsed(numbers), help="Likewise.")
@click.option("--resize", metavar="HOW", help="Likewise.")
@click.option("--channel-order", metavar="ORDER", help="Likewise.")
@click.option("--min-sqnr", type=float, metavar="DB", help="Of each output. Default: 10.")
@click.option("--min-agreement", type=float, metavar="SHARE", help="Of the top class, from 0 to 1.")
@click.option("--max-size", metavar="BYTES[kB|KiB|MB|MiB]", help="Of the file.")
@click.option("--max-arena", metavar="BYTES[kB|KiB|MB|MiB]",
              help="In tflite-micro. Needs --target micro.")
@click.option("--max-runtime-version", metavar="X.Y", help="The runtime that the app ships.")
@click.option("--integer-only", is_flag=True, help="Allow no float tensor.")
@click.option("--baseline", metavar="OLD.tflite", help="Fail on changes that would break its app.")
@click.option("--target", metavar="TARGET", help="litert (default), micro, gpu or ethos-u.")
@click.option("--strict", is_flag=True, help="Warnings fail too.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--junit", metavar="FILE.xml", help="Also write the report as JUnit XML.")
@report_option
def validate(files: tuple[str, ...], as_json: bool, junit: str | None, report_path: Path | None,
             **flags: Any) -> None:
    """Check .tflite files from any tool: the rules, a real run, accuracy and budgets."""
    from converter.cli.side_files import side_files
    from converter.reports.page import validation_page
    from converter.reports.validation_text import as_junit
    from converter.system.atomic import atomic_file

    keywords = {name: value for name, value in flags.items() if value not in (None, ())}
    with exit_on_error(), ExitStack() as stack:
        if junit and not junit.lower().endswith(".xml"):  # `--junit *.tflite` must not eat a model
            raise click.BadParameter("the name must end in .xml.", param_hint="--junit")
        draft = stack.enter_context(atomic_file(Path(junit), None)) if junit else None
        others = [*files, junit, flags["against"], flags["baseline"], flags["expected"]]
        drafts = stack.enter_context(side_files([report_path], others))
        report = converter.validate(files, **keywords)
        if report_path:
            drafts[report_path].commit_text([validation_page(report)])
        if draft:
            draft.commit_text([as_junit(report)])
    click.echo(report.to_json() if as_json else str(report))
    sys.exit(0 if report.ok else 1)
