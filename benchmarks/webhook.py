"""The webhook receiver: events a second in batches of 100, and the cost of 10,000 small commits."""

import asyncio
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp

import cdckit
from benchmarks import report

BATCH, ROWS, UPDATES = 100, 200_000, 200_000
COMMITS, EVENTS_PER_COMMIT, HOT_ROWS = 10_000, 10, 5_000
START = 1_770_000_000 * 10**9
_SECRET = "benchmark"


def _row(id: int, version: int) -> str:
    placed, reference = f"2026-02-02T02:40:{id % 60:02d}", f"{id * 0x9E3779B97F4A7C15 % 2**64:032x}"
    return (
        f'{{"customer":{id * 7919 % 50_000},"id":{id},"placed":"{placed}","quantity":{version % 9},'
        f'"reference":"{reference}","status":"paid","total":{version % 1000}.{id % 100:02d}}}'
    )


def _messages(table: str, rows: int, updates: int) -> list[str]:
    """A scan at one time and in no order, and then updates of random rows, with `diff`."""
    chance, versions, found = random.Random(0), dict[int, int](), []
    for number, id in enumerate([*chance.sample(range(rows), rows), *chance.choices(range(rows), k=updates)]):
        before, versions[id] = _row(id, versions[id]) if id in versions else "null", number
        at = START + max(number - rows + 1, 0) * 50_000
        about = f'"key":[{id}],"topic":"{table}","updated":"{at}.0000000000"'
        found.append(f'{{"after":{_row(id, number)},"before":{before},{about}}}')
    return found


def _bodies(messages: list[str], size: int) -> list[bytes]:
    batches = (messages[start : start + size] for start in range(0, len(messages), size))
    return [f'{{"payload":[{",".join(batch)}],"length":{len(batch)}}}'.encode() for batch in batches]


def _lanes(messages: list[str], count: int) -> list[list[bytes]]:
    """As in CockroachDB, a key's messages keep to one connection. So requests overlap in time."""
    lanes: list[list[str]] = [[] for _ in range(count)]
    for message in messages:
        lanes[int(re.search(r'"key":\[(\d+)', message)[1]) % count].append(message)
    return [_bodies(lane, BATCH) for lane in lanes]


def _send(url: str, lanes: list[list[bytes]]) -> tuple[float, list[float]]:
    """The seconds for all, and for each answer."""
    waits = []

    async def lane(session: aiohttp.ClientSession, bodies: list[bytes]) -> None:
        for body in bodies:
            sent = time.perf_counter()
            async with session.post(url, data=body, ssl=False, raise_for_status=True):
                waits.append(time.perf_counter() - sent)

    async def every_lane() -> None:
        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {_SECRET}"}) as session:
            await asyncio.gather(*(lane(session, bodies) for bodies in lanes))

    start = time.perf_counter()
    asyncio.run(every_lane())
    return time.perf_counter() - start, waits


@contextmanager
def _receiver(events: int) -> Iterator[tuple[str, int]]:
    """The command, with its kernels loaded: its URL and its process. It must end up with so many changes of `t`."""
    with tempfile.TemporaryDirectory() as scratch, (log := Path(scratch, "log")).open("w") as errors:
        store, env = Path(scratch, "store"), {"CDCKIT_WEBHOOK_SECRET": _SECRET, "XDG_STATE_HOME": scratch}
        main = "import cdckit.cli; cdckit.cli.main()"
        command = [sys.executable, "-c", main, "capture", store, "webhook://127.0.0.1:0", "--follow"]
        with subprocess.Popen(command, stdout=errors, stderr=errors, env=os.environ | env) as process:
            try:
                while not (found := re.search(r"webhook-(https://.*?/)\?", log.read_text())):
                    if process.poll() is not None:
                        raise SystemExit(log.read_text())
                    time.sleep(0.05)
                _send(found[1], [_bodies(_messages("warm", 100, 300), BATCH)])
                yield found[1], process.pid
            finally:
                process.send_signal(signal.SIGTERM)
        if (stored := cdckit.open(store).sql("select count(*) from changes('t')").fetchone()[0]) != events:
            raise SystemExit(f"{events:,} events were sent, and {stored:,} stored.")


def _process(pid: int) -> tuple[float, float]:
    """Its processor seconds, and its resident megabytes."""
    fields = Path(f"/proc/{pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK"), int(fields[23]) * os.sysconf(
        "SC_PAGESIZE"
    ) / 1e6


def throughput(runs: int) -> None:
    messages, rows = _messages("t", ROWS, UPDATES), []
    for connections in (8, 32):
        with _receiver(len(messages)) as (url, pid):
            for phase, part in (("initial scan", messages[:ROWS]), ("updates", messages[ROWS:])):
                lanes, used = _lanes(part, connections), _process(pid)[0]
                seconds, waits = _send(url, lanes)
                rate, slow = len(part) / seconds, statistics.quantiles(waits, n=100)[-1]
                figures = [f"{rate:,.0f}", f"{len(part) / (_process(pid)[0] - used):,.0f}", f"{slow * 1000:,.0f}"]
                rows.append([phase, str(connections), *figures, report.target("at least 20,000", rate >= 20_000)])
    header = ["messages", "connections", "events/s", "per processor second", "99th percentile answer, ms", "target"]
    report.table(f"{ROWS:,} events a phase in batches of {BATCH}, over TLS, one run", header, rows)


def commits(runs: int) -> None:
    messages = _messages("t", HOT_ROWS, COMMITS * EVENTS_PER_COMMIT)
    bodies, figures = _bodies(messages[HOT_ROWS:], EVENTS_PER_COMMIT), []
    with _receiver(len(messages)) as (url, pid):
        _send(url, [_bodies(messages[:HOT_ROWS], HOT_ROWS)])
        for start in range(0, COMMITS, share := COMMITS // 5):
            used, (seconds, _) = _process(pid)[0], _send(url, [bodies[start : start + share]])
            spent, megabytes = _process(pid)
            figures.append((start + share, seconds / share * 1000, (spent - used) / share * 1000, megabytes))
    rows = [[f"{done:,}", f"{wall:.1f}", f"{cpu:.1f}", f"{mb:,.0f}", ""] for done, wall, cpu, mb in figures]
    flat = all(last <= 1.25 * early for early, last in zip(figures[1][2:], figures[-1][2:], strict=True))
    rows[-1][-1] = report.target("processor and memory within 25% of the second row", flat)
    header = ["after commits", "ms a commit", "processor ms", "resident MB", "target"]
    report.table(f"One request at a time, of {EVENTS_PER_COMMIT} updates each, one run", header, rows)


PARTS = {part.__name__: part for part in (throughput, commits)}
