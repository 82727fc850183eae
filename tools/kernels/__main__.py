"""Lists where our tables and a runtime disagree. Fails if a table claims more than it does."""

import argparse
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable

from schemas.ops.spec import TABLE
from tools.kernels import runtimes
from tools.kernels.trials import Trial, trials

QUOTED = 100  # characters of a runtime's message


def survey(runtime: runtimes.Runtime, tried: Iterable[Trial], claimed_only: bool) -> list[str]:
    """Prints the disagreements, and returns the names of the trials that break a claim."""
    broken = []
    lines: dict[tuple[str, str, str], list[Trial]] = defaultdict(list)
    counts: Counter[str] = Counter()
    for trial in tried:
        is_claimed = runtime.claims(trial)
        if claimed_only and not is_claimed:
            continue
        try:
            fault = runtime.fault(trial)
        except runtimes.Untried as reason:
            verdict, fault = "untried", str(reason)
        else:
            verdicts = ("right", "FAILS") if is_claimed else ("runs unclaimed", "rightly refused")
            verdict = verdicts[bool(fault)]
        if verdict == "FAILS":
            broken.append(trial.name)
        counts[verdict] += 1
        if not verdict.startswith("right"):
            lines[verdict, trial.op, re.sub(r"\S+\.cc:\d+ ", "", fault or "")[:QUOTED]] += [trial]
    for (verdict, op, fault), group in sorted(lines.items()):
        print(f"{verdict}: {op} {_described(group)}{fault and ': '}{fault}")
    print(", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items())))
    return broken


def _described(group: list[Trial]) -> str:
    def each(field: str) -> str:
        values = sorted({getattr(trial, field) for trial in group})
        return ", ".join("as it is" if value == "" else str(value) for value in values)

    return f"({each('code')}; {each('rank')} axes; example {each('example')}; {each('form')})"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.kernels", description=__doc__)
    parser.add_argument("runtime", help="micro, gpu, or the TFLite version that --python has")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--ops", nargs="+", default=[], choices=TABLE, metavar="OP")
    parser.add_argument("--quick", action="store_true", help="a part of what the tables claim")
    parser.add_argument("--claimed", action="store_true", help="all that the tables claim")
    args = parser.parse_args()
    if re.fullmatch(r"\d+\.\d+", args.runtime):
        opened = runtimes.tflite(args.runtime, args.python)
    elif args.runtime in ("micro", "gpu"):
        opened = getattr(runtimes, args.runtime)()
    else:
        parser.error(f"{args.runtime!r} is not micro, gpu or a version such as 2.14")
    with opened as runtime:
        broken = survey(runtime, trials(args.ops, args.quick), args.quick or args.claimed)
    return int(bool(broken))


if __name__ == "__main__":
    sys.exit(main())
