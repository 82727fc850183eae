"""The `toucan` command."""

from converter.cli.commands import main as main
