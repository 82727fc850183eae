"""`toucan inspect`: what a model holds, and whether it converts."""
# fmt: off

import sys
from pathlib import Path

import click

from converter import UnsupportedError
from converter.cli.running import exit_on_error
from converter.cli.values import by_name, shape


@click.command()
@click.argument("model", type=Path)
@click.option("--input-shape", "input_shapes", multiple=True, metavar="NAME=1,3,224,224",
              callback=by_name(shape), help="Pin open dimensions; -1 stays open. Repeatable.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def inspect(model: Path, input_shapes: dict[str, list[int]] | None, as_json: bool) -> None:
    """Show what MODEL holds, and whether it converts."""
    from converter.cli import inspection

    with exit_on_error():
        found = inspection.inspect(model, input_shapes or {})
    click.echo(found.to_json() if as_json else str(found))
    if found.obstacles:
        sys.exit(UnsupportedError.exit_status)
