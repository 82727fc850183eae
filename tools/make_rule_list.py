"""Writes docs/rules.md from the code: `python tools/make_rule_list.py`."""

from collections.abc import Iterable
from pathlib import Path

from converter.validation.catalogue import GROUPS, OBSTACLES, TARGET_RULES
from schemas.rules import RULES

PAGE = Path(__file__).parents[1] / "docs/rules.md"
HEAD = """# Rules

`tools/make_rule_list.py` writes this page from the code. [`toucan validate`](ci.md) and
`convert()` name each finding by one of these ids, which are stable. A warning fails only with
`--strict`.
"""
COLUMNS = ("Rule", "Severity", "Finding", "Remedy")


def section(title: str, columns: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    cells = [columns, ("---",) * len(columns), *((f"`{rule}`", *rest) for rule, *rest in rows)]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in cells)


def page() -> str:
    sections = [
        section(title, COLUMNS, ((k, e.severity, e.meaning, e.remedy) for k, e in group.items()))
        for title, group in GROUPS.items()
    ]
    quantization = (
        (rule.id, "error", str(rule.check.__doc__).rstrip("."), rule.remedy) for rule in RULES
    )
    sections.insert(1, section("Quantization", COLUMNS, quantization))
    for title, rules in (("Targets", TARGET_RULES), ("Obstacles to a conversion", OBSTACLES)):
        sections.append(section(title, ("Rule", "Finding"), rules.items()))
    return "\n".join([HEAD, *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
