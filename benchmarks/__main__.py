"""Run a benchmark suite, or all of them, and print the figures as Markdown."""

import argparse
from importlib import import_module
from pathlib import Path

from benchmarks import report

# A suite is a module with PARTS: functions that take the number of runs and print one table.
_MODULES = {
    path.stem: import_module(f"benchmarks.{path.stem}") for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))
}
SUITES = {name: module for name, module in _MODULES.items() if hasattr(module, "PARTS")}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", choices=[*SUITES, "all"])
    parser.add_argument("--only", nargs="+", metavar="PART", help="parts to run")
    parser.add_argument("--runs", type=int, default=3, help="runs of each contender, of which the best counts")
    arguments = parser.parse_args()
    suites = SUITES.values() if arguments.suite == "all" else [SUITES[arguments.suite]]
    parts = [(name, part) for suite in suites for name, part in suite.PARTS.items()]
    if set(arguments.only or ()) - dict(parts).keys():
        parser.error(f"the parts are {', '.join(dict(parts))}")
    report.setting(arguments.runs)
    for name, part in parts:
        if name in (arguments.only or [name]):
            part(arguments.runs)


if __name__ == "__main__":
    main()
