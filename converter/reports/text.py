"""Lays out the text of a report."""

import textwrap
from collections.abc import Iterable, Sequence

WIDTH, MARGIN, MOST_ROWS = 100, 12, 6


def laid_out(sections: Iterable[tuple[str, Sequence[str]]]) -> str:
    wrapper = textwrap.TextWrapper(WIDTH, break_long_words=False, break_on_hyphens=False)
    wrapper.subsequent_indent, lines = " " * (MARGIN + 2), []
    for title, rows in sections:
        for index, row in enumerate(rows):
            wrapper.initial_indent = ("" if index else title).ljust(MARGIN)
            lines.append(wrapper.fill(printable(row)))
    return "\n".join(lines)


def printable(text: str) -> str:
    """A name from a model must not be able to steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def size(count: int) -> str:
    if count < 1e3:
        return f"{count} bytes"
    return f"{count / 1e3:.1f} kB" if count < 1e6 else f"{count / 1e6:.1f} MB"


def counted(count: int, plural: str) -> str:
    return f"{count} {plural.removesuffix('s') if count == 1 and ',' not in plural else plural}"


def cut(given: Iterable[str]) -> list[str]:
    """Keeps a report to one screen. The JSON has each list whole."""
    rows = list(given)
    if len(rows) <= MOST_ROWS:
        return rows
    return [*rows[: MOST_ROWS - 1], f"and {len(rows) - MOST_ROWS + 1} more"]
