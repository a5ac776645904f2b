"""Run a contender in a process of its own, and take its time and peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

CDCKIT = Path(sys.executable).with_name("cdckit")
RSS_UNIT = 1 if sys.platform == "darwin" else 1024

Command = Sequence[str | int | Path]


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    rows: int | None = None


def command(arguments: Command, env: Mapping[str, str] | None = None, stdout: IO[bytes] | None = None) -> Run:
    """Time a whole process, start-up included. Its output is dropped unless `stdout` takes it."""
    words = [str(argument) for argument in arguments]
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            words, stdout=stdout or subprocess.DEVNULL, stderr=errors, env={**os.environ, **(env or {})}
        )
        _, status, usage = os.wait4(process.pid, 0)  # unlike `wait`, this tells the memory of this one child
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            raise SystemExit(f"{' '.join(words)} failed:\n{errors.read().decode(errors='replace')}")
    return Run(seconds, usage.ru_maxrss * RSS_UNIT)


def contender(name: str, *arguments: str | int | Path) -> Run:
    """Run a function of `benchmarks.contenders`, which times its own work."""
    with tempfile.TemporaryFile() as output:
        run = command([sys.executable, "-m", "benchmarks.contenders", name, *arguments], stdout=output)
        output.seek(0)
        seconds, rows = json.loads(output.readlines()[-1])
    return Run(seconds, run.peak_bytes, rows)


def best(runs: int, attempt: Callable[[], Run]) -> Run:
    """The quickest time, with the highest memory."""
    results = [attempt() for _ in range(runs)]
    return Run(min(run.seconds for run in results), max(run.peak_bytes for run in results), results[0].rows)
