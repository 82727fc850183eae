"""Converts damaged models and random graphs, and groups whatever goes wrong.

    python -m tools.fuzz mutated --cases 20000   # each gives a file or a ConversionError
    python -m tools.fuzz graphs --cases 5000     # each file agrees with onnxruntime

A case depends on its number alone, so `--first N --cases 1` repeats it.
"""

import argparse
import sys
from collections import Counter, defaultdict

from tools.fuzz.graphs import describe_graph
from tools.fuzz.runner import JOBS, outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--show", action="store_true", help="print each graph that fails")
    given = parser.parse_args()
    counts, failures = Counter[str](), defaultdict(list)
    try:
        for number, group, detail in outcomes(given.job, range(given.first, 2**31)[: given.cases]):
            counts[group] += 1
            if detail is not None:
                failures[group].append(number)
                print(f"case {number}: {group}: {detail}", flush=True)
                if given.show and given.job == "graphs":
                    print(describe_graph(number))
    except KeyboardInterrupt:
        print("Interrupted.")
    for group, count in sorted(counts.items()):
        print(f"{count:6} {group}", *failures.get(group, [])[:8])
    print(f"{counts.total()} cases, {sum(map(len, failures.values()))} failed")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
