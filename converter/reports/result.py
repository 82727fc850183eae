"""What `convert()` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from converter.reports.report import Report


@dataclass(frozen=True)
class Result:
    report: Report
    _read: Callable[[], bytes] = field(repr=False)

    @cached_property
    def model(self) -> bytes:
        """The file's bytes."""
        return self._read()
