"""The benchmark logs, recorded once from a real MySQL 8.4 and kept in the user's cache.

`python -m benchmarks.logs [NAME ...]` records them ahead of a run. Delete a log's folder to record it again.
"""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pymysql.constants import CLIENT

from benchmarks.tables import DATABASE, SHOP, Table, spread, wide
from benchmarks.traffic import SMALL, Traffic
from tests.programs import cache_folder
from tests.servers import Server

MB = 1_000_000
LARGE = range(50_000, 50_001)
ROWS_PER_ROUND_TRIP = 2_000
SERVER_OPTIONS = ("--innodb-buffer-pool-size=2G", "--stored-program-cache=4096")
COMPRESSED = "binlog_transaction_compression = ON"
MINIMAL = "binlog_row_image = MINIMAL"


@dataclass(frozen=True)
class Recipe:
    about: str
    sizes: tuple[range, ...]  # rows per transaction; each range gets an equal share of the bytes
    megabytes: int = 300
    tables: tuple[Table, ...] = SHOP
    setting: str | None = None


RECIPES = {
    "small": Recipe("1 to 5 rows per transaction", (SMALL,)),
    "large": Recipe("50,000 rows per transaction", (LARGE,)),
    "wide-small": Recipe("200 columns, small transactions", (SMALL,), tables=wide(200)),
    "spread-small": Recipe("500 tables, small transactions", (SMALL,), tables=spread(500)),
    "wide-large": Recipe("200 columns, large transactions", (LARGE,), tables=wide(200)),
    "compressed-small": Recipe("compressed, small transactions", (SMALL,), 100, setting=COMPRESSED),
    "compressed-large": Recipe("compressed, large transactions", (LARGE,), 100, setting=COMPRESSED),
    "minimal-small": Recipe("MINIMAL images, small transactions", (SMALL,), 100, setting=MINIMAL),
    "minimal-large": Recipe("MINIMAL images, large transactions", (LARGE,), 100, setting=MINIMAL),
    "one-transaction": Recipe("one transaction of 10 million rows", (range(10_000_000, 10_000_001),)),
    "tenfold": Recipe("ten times the size, small and large transactions", (SMALL, LARGE), 3_100),
}


@dataclass(frozen=True)
class Log:
    about: str
    folder: Path
    sample: Path  # about 1 MB with the same tables and settings, to load the kernels with
    rows: int
    transactions: int
    tables: list[str]

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.iterdir())

    @property
    def size(self) -> int:
        return folder_size(self.folder)


def folder_size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def recorded(name: str) -> Log:
    recipe = RECIPES[name]

    def record(server: Server, home: Path) -> dict[str, int]:
        _record(server, replace(recipe, sizes=(SMALL,), megabytes=1), home / "sample")
        traffic = _record(server, recipe, home / "log")
        return {"rows": traffic.rows, "transactions": traffic.transactions}

    home, counts = cached(name, record)
    tables = [f"{DATABASE}.{table.name}" for table in recipe.tables]
    return Log(recipe.about, home / "log", home / "sample", tables=tables, **counts)


def cached(name: str, record: Callable[[Server, Path], object]) -> tuple[Path, Any]:
    """A recording's folder, and the counts that `record` returned when it filled it."""
    home = cache_folder("benchmarks") / name
    counts = home / "counts.json"  # written last, so that an interrupted recording is not reused
    if not counts.exists():
        print(f"Recording {home} ...", file=sys.stderr)
        shutil.rmtree(home, ignore_errors=True)
        with Server(*SERVER_OPTIONS) as server:
            server.execute("ALTER INSTANCE DISABLE INNODB REDO_LOG")
            counts.write_text(json.dumps(record(server, home)))
    return home, json.loads(counts.read_text())


def _record(server: Server, recipe: Recipe, folder: Path) -> Traffic:
    server.execute(f"DROP DATABASE IF EXISTS {DATABASE}")
    server.reset_logs()
    setting = recipe.setting and f"SET {recipe.setting}"
    with server.connect(client_flag=CLIENT.MULTI_STATEMENTS, init_command=setting) as connection:
        traffic = Traffic(connection, recipe.tables)
        written = dict.fromkeys(recipe.sizes, 0)
        while (size := folder_size(server.log_folder)) < recipe.megabytes * MB:
            behind = min(written, key=written.__getitem__)
            traffic.commit(behind, max(1, ROWS_PER_ROUND_TRIP // behind.stop))
            written[behind] += folder_size(server.log_folder) - size
    server.copy_logs(folder)
    return traffic


if __name__ == "__main__":
    for log in map(recorded, sys.argv[1:] or RECIPES):
        print(f"{log.folder}: {log.size / MB:,.0f} MB, {log.rows:,} rows, {log.transactions:,} transactions")
