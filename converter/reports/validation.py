"""What validation tells its user, as data. docs/ci.md describes the JSON."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from converter.reports.report import Signature
from converter.reports.verification import Verification
from schemas.diagnostics import Finding

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class FileReport:
    path: str
    file_bytes: int
    target: str
    strict: bool = False  # warnings fail too
    findings: tuple[Finding, ...] = ()
    # The rest is empty for a file that cannot be read.
    min_runtime_version: str | None = None
    signatures: tuple[Signature, ...] = ()
    op_counts: dict[str, int] = field(default_factory=dict)
    arena_bytes: int | None = None
    verification: Verification | None = None  # None if nothing was compared
    notes: tuple[str, ...] = ()

    @property
    def failures(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if self.strict or each.severity == "error")

    @property
    def ok(self) -> bool:
        return not self.failures

    def to_json(self) -> str:
        return ValidationReport((self,)).to_json()

    def __str__(self) -> str:
        from converter.reports.validation_text import as_text

        return as_text(self)


@dataclass(frozen=True)
class ValidationReport:
    files: tuple[FileReport, ...]

    @property
    def ok(self) -> bool:
        return all(file.ok for file in self.files)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(each for file in self.files for each in file.findings)

    def to_json(self) -> str:
        files: list[dict[str, Any]] = [{"ok": file.ok, **asdict(file)} for file in self.files]
        whole = {"format_version": FORMAT_VERSION, "ok": self.ok, "files": files}
        return json.dumps(whole, indent=2)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.files))
