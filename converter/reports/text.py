"""Lays out the text of a report."""

import textwrap
from collections.abc import Iterable, Sequence

WIDTH, MARGIN, MOST_ROWS = 100, 12, 6


def laid_out(sections: Iterable[tuple[str, Sequence[str]]]) -> str:
    lines = [
        textwrap.fill(
            printable(row),
            WIDTH,
            initial_indent=("" if index else title).ljust(MARGIN),
            subsequent_indent=" " * (MARGIN + 2),
            break_long_words=False,
            break_on_hyphens=False,
        )
        for title, rows in sections
        for index, row in enumerate(rows)
    ]
    return "\n".join(lines)


def printable(text: str) -> str:
    """A name from a model must not be able to steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def size(count: int) -> str:
    unit, name = next((u, n) for u, n in ((1e6, "MB"), (1e3, "kB"), (0, "bytes")) if count >= u)
    return f"{count / unit:.1f} {name}" if unit else f"{count} {name}"


def counted(count: int, plural: str) -> str:
    return f"{count} {plural.removesuffix('s') if count == 1 and ',' not in plural else plural}"


def cut(given: Iterable[str]) -> list[str]:
    """Keeps a report to one screen. The JSON has each list whole."""
    rows = list(given)
    if len(rows) <= MOST_ROWS:
        return rows
    return [*rows[: MOST_ROWS - 1], f"and {len(rows) - MOST_ROWS + 1} more"]
