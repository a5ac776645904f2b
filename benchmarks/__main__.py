"""Run a benchmark suite and print its figures as Markdown."""

import argparse

from benchmarks import capture, explorer, feeds, history, outputs, report, sync

# A suite is a module with PARTS: functions that take the number of runs and print one table.
SUITES = {
    "capture": capture,
    "explorer": explorer,
    "feeds": feeds,
    "history": history,
    "outputs": outputs,
    "sync": sync,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(dest="suite", required=True)
    for name, suite in SUITES.items():
        command = commands.add_parser(name, help=suite.__doc__, description=suite.__doc__)
        command.add_argument("--only", nargs="+", choices=suite.PARTS, default=list(suite.PARTS), help="parts to run")
        command.add_argument("--runs", type=int, default=3, help="runs of each contender, of which the best counts")
    arguments = parser.parse_args()
    report.setting(arguments.runs)
    for part in arguments.only:
        SUITES[arguments.suite].PARTS[part](arguments.runs)


if __name__ == "__main__":
    main()
