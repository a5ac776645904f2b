"""The benchmark feeds, written once by DuckDB and kept in the user's cache.

`python -m benchmarks.feeds_inputs [NAME ...]` writes them ahead of a run.
"""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb

from tests.programs import cache_folder

MILLION = 1_000_000
SMALL_FILES, EVENTS_PER_SMALL_FILE = 10_000, 20
TABLES = 300
START = 1_770_000_000  # seconds

# A fifth of the events make the rows, and the rest change them. One in fifty is delivered twice.
_EVENTS = """
    SELECT i, CASE WHEN i < {rows} THEN i ELSE (hash(i) % {rows})::BIGINT END AS id, i >= {rows} AS is_update,
        (hash(i, 1) % 100000 * 0.01)::DECIMAL(10, 2) AS total, (hash(i, 2) % 9 + 1)::INT AS quantity,
        ['new', 'paid', 'packed', 'shipped'][(hash(i, 3) % 4 + 1)::INT] AS status, hash(id) % 50000 AS customer,
        md5(id::VARCHAR) AS reference, make_timestamp(({start} + id) * 1000000::BIGINT) AS placed,
        {start} * 1000000::BIGINT + i // 3 * 1009 AS micros
    FROM (SELECT n - n // 5000 * 100 - 100 * (n % 5000 >= 4900)::INT AS i FROM range({events}) t(n))
"""
_FAMILIES = {
    "primary": ("id", "customer", "placed"),
    "money": ("total", "quantity"),
    "progress": ("status",),
    "paper": ("reference",),
}
_CONNECT_FIELDS = [
    {"type": "int64", "optional": False, "field": "id"},
    {"type": "int64", "optional": True, "field": "customer"},
    {"type": "string", "optional": True, "field": "status"},
    {"type": "int32", "optional": True, "field": "quantity"},
    {
        "type": "bytes",
        "optional": True,
        "name": "org.apache.kafka.connect.data.Decimal",
        "version": 1,
        "parameters": {"scale": "2", "connect.decimal.precision": "10"},
        "field": "total",
    },
    {"type": "string", "optional": True, "field": "reference"},
    {"type": "int64", "optional": True, "name": "io.debezium.time.MicroTimestamp", "version": 1, "field": "placed"},
]
_MYSQL_SOURCE = """{
    'version': '3.6.3.Final', 'connector': 'mysql', 'name': 'shop', 'ts_ms': micros // 1000, 'snapshot': 'false',
    'db': 'shop', 'sequence': NULL, 'ts_us': micros, 'ts_ns': micros * 1000, 'table': 'orders', 'server_id': 1,
    'gtid': '806b75e4-0698-11f2-93f6-02fc00000001:' || (i // 3 + 1), 'file': 'binlog.000001', 'pos': 400 + i * 180,
    'row': 0, 'thread': 12, 'query': NULL}"""
_POSTGRES_SOURCE = """{
    'version': '3.6.3.Final', 'connector': 'postgresql', 'name': 'shop', 'ts_ms': micros // 1000, 'snapshot': 'false',
    'db': 'shop', 'sequence': printf('["%d","%d"]', 900 + i // 3 * 480, 1000 + i * 160), 'ts_us': micros,
    'ts_ns': micros * 1000, 'schema': 'public', 'table': 'orders', 'txId': 700 + i // 3, 'lsn': 1000 + i * 160,
    'xmin': NULL}"""


@dataclass(frozen=True)
class Feed:
    about: str
    table: str
    events: int
    lines: Callable[[str], str]  # from the query for events, the one for lines
    key: str | None = None


def _message(columns: tuple[str, ...], topic: str) -> str:
    after = ", ".join(f"'{name}': {name}" for name in sorted(columns))
    updated = "micros * 1000 + i % 3 || '.0000000000'"
    return f"to_json({{'after': {{{after}}}, 'key': [id], 'topic': '{topic}', 'updated': {updated}}})"


def _one_family(events: str) -> str:
    return f"SELECT {_message(sum(_FAMILIES.values(), ()), 'orders')} FROM ({events})"


def _four_families(events: str) -> str:
    """The same rows at every instant: an update writes the two families that it changes."""
    inserted = [_message(columns, f"orders.{family}") for family, columns in _FAMILIES.items()]
    listed = f"CASE WHEN is_update THEN [{', '.join(inserted[1:3])}] ELSE [{', '.join(inserted)}] END"
    return f"SELECT unnest({listed}) FROM ({events})"


def _row(status: str = "status") -> str:
    total = "to_base64(unhex(printf('%06x', (total * 100)::INT)))"
    return (
        f"{{'id': id, 'customer': customer, 'status': {status}, 'quantity': quantity, 'total': {total}, "
        "'reference': reference, 'placed': epoch_us(placed)}"
    )


def _event(source: str, before: str) -> str:
    return (
        f"to_json({{'before': {before}, 'after': {_row()}, 'source': {source}, 'transaction': NULL, "
        "'op': if(is_update, 'u', 'c'), 'ts_ms': micros // 1000 + 9, 'ts_us': micros + 9000 + i % 3, "
        "'ts_ns': micros * 1000 + 9000000})"
    )


def _mysql(events: str) -> str:
    previous = "lag(r) OVER (PARTITION BY id ORDER BY i)"
    befores = f"SELECT i, {previous} AS earlier FROM (SELECT DISTINCT i, id, {_row()} AS r FROM ({events}))"
    numbered = f"SELECT *, row_number() OVER () AS n FROM ({events})"
    return f"SELECT {_event(_MYSQL_SOURCE, 'earlier')} FROM ({numbered}) JOIN ({befores}) USING (i) ORDER BY n"


def _postgres(events: str) -> str:
    return f"SELECT {_event(_POSTGRES_SOURCE, 'NULL')} FROM ({events})"


def _with_schemas(events: str) -> str:
    def struct(field: str, fields: list[dict[str, object]]) -> dict[str, object]:
        return {"type": "struct", "fields": fields, "optional": True, "name": f"shop.{field}", "field": field}

    def plain(type: str, names: str) -> list[dict[str, object]]:
        return [{"type": type, "optional": True, "field": name} for name in names.split()]

    source = [*plain("string", "version connector name snapshot db sequence schema table")]
    source += plain("int64", "ts_ms ts_us ts_ns txId lsn xmin")
    fields = [
        *(struct(image, _CONNECT_FIELDS) for image in ("before", "after")),
        struct("source", source),
        struct("transaction", [*plain("string", "id"), *plain("int64", "total_order data_collection_order")]),
        *plain("string", "op"),
        *plain("int64", "ts_ms ts_us ts_ns"),
    ]
    schema = json.dumps({"type": "struct", "fields": fields, "name": "shop.Envelope"}, separators=(",", ":"))
    return f"""SELECT '{{"schema":{schema},"payload":' || line || '}}' FROM ({_postgres(events)}) t(line)"""


def _by_kcat(events: str) -> str:
    key = json.dumps({"type": "struct", "fields": _CONNECT_FIELDS[:1], "name": "shop.Key"}, separators=(",", ":"))
    record = f"""{{
        'topic': 'shop.public.orders', 'partition': 0, 'offset': n, 'tstype': 'create', 'ts': {START}000 + n // 3,
        'broker': 1, 'key': '{{"schema":{key},"payload":{{"id":' || (line::JSON ->> '$.payload.after.id') || '}}}}',
        'payload': line}}"""
    lines = f"SELECT line, row_number() OVER () - 1 AS n FROM ({_with_schemas(events)}) t(line)"
    return f"SELECT to_json({record}) FROM ({lines})"


def _over_many_tables(lines: Callable[[str], str], alike: bool = False, tables: int = TABLES) -> Callable[[str], str]:
    """A row's id decides its table, and each has a column of its own unless they are `alike`."""

    def spread(events: str) -> str:
        number = f"(line::JSON ->> '$.after.id')::INT % {tables}"
        renamed = f"""replace(line, '"orders"', '"orders' || {number} || '"')"""
        distinct = f"""replace({renamed}, '"reference"', '"ref' || {number} || '"')"""
        return f"SELECT {renamed if alike else distinct} FROM ({lines(events)}) t(line)"

    return spread


FEEDS = {
    "changefeed": Feed("changefeed, wrapped", "orders", MILLION, _one_family),
    "families": Feed("changefeed, four families", "orders", MILLION, _four_families),
    "mysql": Feed("Debezium MySQL, values only, no key given", "shop.orders", MILLION, _mysql),
    "postgres": Feed("Debezium PostgreSQL, values only", "public.orders", MILLION, _postgres, "id"),
    "schemas": Feed("Debezium PostgreSQL with embedded schemas", "public.orders", MILLION, _with_schemas, "id"),
    "kcat": Feed("the same, saved by `kcat -J`", "public.orders", MILLION, _by_kcat),
    "changefeed-tables": Feed(f"changefeed, {TABLES} tables", "orders0", MILLION, _over_many_tables(_one_family)),
    "alike-tables": Feed(
        "the same, all with the same columns", "orders0", MILLION, _over_many_tables(_one_family, True)
    ),
    "mysql-tables": Feed(f"Debezium MySQL, {TABLES} tables", "shop.orders0", MILLION, _over_many_tables(_mysql)),
    "upsert-tables": Feed("changefeed, 2,000 tables", "orders0", 150_000, _over_many_tables(_one_family, tables=2000)),
    "changefeed-tenfold": Feed("changefeed, wrapped", "orders", 10 * MILLION, _one_family),
    "postgres-tenfold": Feed("Debezium PostgreSQL, values only", "public.orders", 10 * MILLION, _postgres, "id"),
}


def _write(feed: Feed, events: int, path: Path) -> None:
    lines = feed.lines(_EVENTS.format(events=events, rows=events // 5, start=START))
    with duckdb.connect() as engine:
        engine.execute(f"COPY ({lines}) TO '{path}' (FORMAT csv, HEADER false, QUOTE '', DELIMITER '\\t')")


def written(name: str, events: int | None = None) -> Path:
    """The feed's file, or a shorter one of its kind."""
    feed = FEEDS[name]
    path = cache_folder("feeds") / f"{name}-{events or feed.events}.ndjson"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        _write(feed, events or feed.events, draft := path.with_suffix(".draft"))
        draft.rename(path)
    return path


def small_files() -> Path:
    """A cloud-storage folder."""
    folder = cache_folder("feeds") / "small-files"
    if not folder.exists():
        lines = written("changefeed", SMALL_FILES * EVENTS_PER_SMALL_FILE).read_bytes().splitlines(keepends=True)
        shutil.rmtree(draft := folder.with_suffix(".draft"), ignore_errors=True)
        draft.mkdir()
        for number in range(SMALL_FILES):
            content = b"".join(lines[number * EVENTS_PER_SMALL_FILE : (number + 1) * EVENTS_PER_SMALL_FILE])
            (draft / f"20260202024000{number:019d}-c41d9e07b25a6f38-1-12-{number:08x}-orders-1.ndjson").write_bytes(
                content
            )
        draft.rename(folder)
    return folder


if __name__ == "__main__":
    for wanted in sys.argv[1:] or FEEDS:
        print(written(wanted))
    print(small_files())
