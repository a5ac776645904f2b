"""Messages and events, as their sources write them."""

import datetime as dt
import json
from collections import Counter

START = 1_770_000_000


def moment(second):
    return dt.datetime.fromtimestamp(START + second, dt.UTC)


def hlc(second, logical=0):
    return f"{(START + second) * 10**9}.{logical:010d}"


def message(second, id, after, topic="t", **more):
    return {"after": after, "key": [id], "topic": topic, "updated": hlc(second), **more}


def raw_message(second, id, literal):
    """With a value that is spelt exactly so."""
    return json.dumps(message(second, id, {"id": id, "v": "?"})).replace('"?"', literal)


def event(op, before, after, source, **more):
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": source.get("ts_ms"), **more}


def in_mysql(second, pos, row=0, table="t", **more):
    place = {"file": "binlog.000001", "pos": pos, "row": row, "gtid": None, "snapshot": "false"}
    return (
        {"connector": "mysql", "name": "s", "ts_ms": (START + second) * 1000, "db": "d", "table": table} | place | more
    )


def in_postgres(second, previous, lsn, table="t", **more):
    sequence = json.dumps([previous and str(previous), str(lsn)], separators=(",", ":"))
    place = {"sequence": sequence, "lsn": lsn, "txId": 700 + second, "snapshot": "false", "db": "x", "schema": "d"}
    return {"connector": "postgresql", "name": "s", "ts_ms": (START + second) * 1000, "table": table} | place | more


def keyed(key, value):
    """A line of the console consumer's."""
    return f"{json.dumps(key)}\t{json.dumps(value)}"


def with_schema(fields, value):
    row = {"type": "struct", "fields": [{"optional": True, "field": name, **field} for name, field in fields.items()]}
    return {
        "schema": {"type": "struct", "fields": [row | {"field": "before"}, row | {"field": "after"}]},
        "payload": value,
    }


def rows(store, table, at=None, **options):
    """The table's rows as dicts, sorted by their text."""
    return sorted(
        store.table(table).as_of(at, **options).arrow().to_pylist(), key=lambda row: repr(sorted(row.items()))
    )


def ops(store, table):
    return Counter(store.table(table).changes().arrow()["_op"].to_pylist())
