"""Print figures as Markdown."""

import os
import platform
from collections.abc import Iterable, Sequence
from importlib.metadata import version


def setting(runs: int) -> None:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("cdckit", "numba", "pyarrow", "duckdb"))
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}; Python {platform.python_version()}, {libraries}. Best of {runs}.", flush=True)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
    print(f"\n### {title}\n", *lines, sep="\n", flush=True)


def target(text: str, met: bool) -> str:
    return f"{text}: {'met' if met else '**not met**'}"
