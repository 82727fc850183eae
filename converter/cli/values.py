"""Reads the values of flags. Each function takes the text and may raise ValueError."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

Callback = Callable[[click.Context, click.Parameter, Any], Any]


def shape(text: str) -> list[int]:
    """1,3,224,224 or 1x3x224x224 or [1, 3, 224, 224]. Nothing at all is a scalar."""
    sizes = re.split(r"[x\u00d7,\s]+", text.strip("[]() ").lower())
    return [-1 if size in ("?", "none") else int(size) for size in sizes if size]


def numbers(text: str) -> list[float]:
    return [float(number) for number in text.strip("[]() ").split(",")]


def ending_in(*suffixes: str) -> Callback:
    """So that a slip of the hand cannot replace a model or its data."""

    def path(text: str) -> Path:
        if Path(text).suffix.lower() not in suffixes:
            raise ValueError(text)
        return Path(text)

    return parsed(path)


def parsed(parse: Callable[[str], Any]) -> Callback:
    def callback(context: click.Context, flag: click.Parameter, text: str | None) -> Any:
        try:
            return None if text is None else parse(text)
        except ValueError:
            raise click.BadParameter(f"{text!r} is not of the form {flag.metavar}.") from None

    return callback


def by_name(parse: Callable[[str], Any], *, or_for_all: bool = False) -> Callback:
    """For a repeatable NAME=VALUE. Names may hold "=" themselves, and values never do."""

    def entry(text: str) -> tuple[str, Any]:
        name, value = text.rsplit("=", 1)
        return name, parse(value)

    def callback(context: click.Context, flag: click.Parameter, texts: Sequence[str]) -> Any:
        if or_for_all and len(texts) == 1 and "=" not in texts[0]:
            return parse(texts[0])
        entries: dict[str, Any] = {}
        for name, value in (parsed(entry)(context, flag, text) for text in texts):
            if name in entries:
                raise click.BadParameter(f"{name!r} is given twice.")
            entries[name] = value
        return entries or None

    return callback
