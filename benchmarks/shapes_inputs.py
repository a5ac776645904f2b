"""Inputs of moderate size and unusual shape, made once and kept in the user's cache.

`python -m benchmarks.shapes_inputs` makes them ahead of a run.
"""

import struct
from dataclasses import dataclass, replace
from pathlib import Path

from pymysql.constants import CLIENT

from benchmarks import feeds_inputs, logs
from benchmarks.logs import MB
from benchmarks.tables import DATABASE, ORDERS, Column, Table, skewed, spread, table, words
from benchmarks.traffic import Traffic
from cdckit.demo import sample
from tests.programs import cache_folder
from tests.servers import Server

CHANGES = 150_000

_TRANSACTION_ROWS = range(20, 61)
_EVENT_SIZE = struct.Struct("<9xI")
_ID = Column("id", "BIGINT NOT NULL, KEY (id)", "row_id")  # the traffic finds its rows by it
_CODE = Column("code", "VARCHAR(80) PRIMARY KEY", f"CONCAT({words(1)}, '/', MD5(row_id))")
_DOCUMENTS = table(
    "documents",
    1,
    Column("content", "MEDIUMBLOB", f"REPEAT(RANDOM_BYTES(1024), {skewed(32)})"),
    Column(
        "details",
        "JSON",
        f"JSON_OBJECT('text', REPEAT({words(10)}, {skewed(200)}), 'visits', 1)",
        "JSON_SET(details, '$.visits', CAST(details->'$.visits' AS SIGNED) + 1)",
    ),
)


@dataclass(frozen=True)
class _Recipe:
    about: str
    tables: tuple[Table, ...]
    changes: int = CHANGES
    versions: int = 1


_RECIPES = {
    "blobs": _Recipe("blobs to 32 kB, JSON to 16 kB", (_DOCUMENTS,), 15_000),
    "text-keys": _Recipe("text keys", (replace(ORDERS, columns=(_CODE, _ID, *ORDERS.columns[1:])),)),
    "keyless": _Recipe("no key", (replace(ORDERS, columns=(_ID, *ORDERS.columns[1:])),)),
    "versions": _Recipe("300 schema versions", (ORDERS,), versions=300),
    "tables": _Recipe("2,000 tables", spread(2000)),
}
_SHORTENED = {
    "wide-small": ("200 columns", 100),
    "minimal-small": ("MINIMAL images", 30),
    "compressed-small": ("compressed", 25),
    "spread-small": ("500 tables", 35),
}


def inputs() -> dict[str, Path]:
    """By what sets each apart, the smallest first."""
    home, _ = logs.cached("shapes", _record_all)
    return {
        "the demo's shop": sample("shop"),
        **{about: _shortened(name, megabytes) for name, (about, megabytes) in _SHORTENED.items()},
        **{recipe.about: home / name for name, recipe in _RECIPES.items()},
        "feed of 2,000 upsert tables": feeds_inputs.written("upsert-tables"),
    }


def _shortened(name: str, megabytes: int) -> Path:
    """The start of a long log, up to the end of an event."""
    folder = cache_folder("benchmarks") / f"{name}-{megabytes}"
    if not folder.exists():
        log, end = max(logs.recorded(name).files, key=lambda path: path.stat().st_size), 4
        with log.open("rb") as file:
            content = file.read((megabytes + 1) * MB)
        while end < megabytes * MB:
            end += _EVENT_SIZE.unpack_from(content, end)[0]
        (draft := folder.with_suffix(".draft")).mkdir(exist_ok=True)
        (draft / log.name).write_bytes(content[:end])
        draft.rename(folder)
    return folder


def _record_all(server: Server, home: Path) -> None:
    server.execute("SET GLOBAL innodb_file_per_table = OFF")  # tables are quicker to make
    for name, recipe in _RECIPES.items():
        server.execute(f"DROP DATABASE IF EXISTS {DATABASE}")
        server.reset_logs()
        with server.connect(client_flag=CLIENT.MULTI_STATEMENTS) as connection:
            traffic = Traffic(connection, recipe.tables)
            for version in range(recipe.versions):
                if version:
                    connection.cursor().execute(f"ALTER TABLE {recipe.tables[0].name} {_alteration(version)}")
                while traffic.rows < recipe.changes * (version + 1) // recipe.versions:
                    traffic.commit(_TRANSACTION_ROWS, 4)
        server.copy_logs(home / name)


def _alteration(version: int) -> str:
    """Columns come, and go again some thirty versions later. In between, they are renamed."""
    if version % 3 == 0 and version > 30:
        return f"DROP COLUMN renamed{version - 32}"
    if version % 3 == 2:
        return f"RENAME COLUMN extra{version - 1} TO renamed{version - 1}"
    return f"ADD COLUMN extra{version} INT DEFAULT {version}"


if __name__ == "__main__":
    print(*inputs().values(), sep="\n")
