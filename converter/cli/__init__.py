"""The `toucan` command. Heavy imports wait until a command runs, so that --help is quick."""

import atexit
import gc

import click

from converter.cli.convert import convert
from converter.cli.inspect import inspect
from converter.cli.toco import toco
from converter.cli.validate import validate


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="toucan-tflite")
def main() -> None:
    """Convert models to verified TFLite files.

    Exit status: 0 done, 1 a check failed, 2 bad usage or input, 3 not expressible in TFLite.
    """
    # The process ends anyway, so a last search for garbage would be time lost.
    atexit.register(gc.freeze)


main.add_command(convert)
main.add_command(inspect)
main.add_command(validate)
main.add_command(toco)
