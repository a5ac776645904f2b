"""SQL for a table's row changes by time, by key and by transaction."""

from cdckit.model.changes import OP, TS, distinct_names
from cdckit.model.errors import BadQuery
from cdckit.model.points import Point
from cdckit.query import quoting
from cdckit.query.analyses.ledger import ORDERS, Ledger, Ranking
from cdckit.query.analyses.numbering import KEY_NUMBER, Numbering
from cdckit.query.analyses.scope import Bucket, Scope
from cdckit.query.analyses.tallies import WRITES, changed_nothing, counted_parts, row_changes
from cdckit.query.changes import changes
from cdckit.query.listings import listing
from cdckit.query.positions import between
from cdckit.query.shards import SHARD
from cdckit.query.view import View

_MOST_LISTED = 10_000


def operations(
    view: View, table: str, since: Point | None = None, until: Point | None = None, bucket: Bucket = None
) -> str:
    scope = Scope(view, table, since, until)
    width = scope.bucket_width(bucket)
    return (
        f"SELECT make_timestamptz(bucket) AS bucket_start, make_timestamptz(bucket + {width}) AS bucket_end, {OP}, "
        "sum(rows)::BIGINT AS rows, sum(CASE WHEN idle THEN rows ELSE 0 END)::BIGINT AS unchanged "
        f"FROM ({_activity(scope, width)}) "
        f"GROUP BY bucket, {OP} ORDER BY bucket, {OP}"
    )


def top_transactions(
    view: View,
    table: str,
    since: Point | None = None,
    until: Point | None = None,
    rank: Ranking = "rows",
    top: int | None = 20,
) -> str:
    if rank not in ORDERS:
        raise BadQuery(f"Transactions cannot be ranked by {rank!r}. Give 'rows', 'duration' or 'time'.")
    return Ledger(Scope(view, table, since, until)).select(rank, _checked(top))


def hot_keys(
    view: View, table: str, since: Point | None = None, until: Point | None = None, top: int | None = 20
) -> str:
    scope = Scope(view, table, since, until)
    counts = {"writes": "count(*)", **{f"{op}s": f"count(*) FILTER ({OP} = '{op}')" for op in WRITES}}
    counts["last_write"] = f"max({TS})"
    names = distinct_names(scope.key(scope.latest), [*counts, SHARD])
    keys = {f"v{index}": name for index, name in enumerate(names)} | ({SHARD: SHARD} if table in view.shards else {})
    selected = [f"{value} AS {quoting.name(name)}" for value, name in keys.items()]
    places = ", ".join(str(place + 1) for place in range(len(keys))) or "()"
    order = ", ".join([f"{len(keys) + 1} DESC", *([places] if keys else [])])
    if _checked(top) and top and top <= _MOST_LISTED and (numbering := Numbering.of(scope)):
        types = dict.fromkeys([KEY_NUMBER, *counts], "BIGINT") | {"last_write": "TIMESTAMPTZ"}
        rows = f"{numbering.keys} JOIN ({listing(types, numbering.most_written(top))}) USING ({KEY_NUMBER})"
        selected = [f"v{index} AS {quoting.name(name)}" for index, name in enumerate(keys.values())]
        return f"SELECT {', '.join([*selected, *counts])} FROM {rows} ORDER BY {order}"
    selected += [f"{value} AS {name}" for name, value in counts.items()]
    return (
        f"SELECT {', '.join(selected)} FROM ({keyed_writes(scope)}) "
        f"GROUP BY {places} HAVING count(*) > 0 ORDER BY {order} {f'LIMIT {top}' if top else ''}"
    )


def noop_updates(view: View, table: str, since: Point | None = None, until: Point | None = None) -> str:
    scope, rows = Scope(view, table, since, until), changes(view, table, since, until)
    if not view.fetch(f"FROM ({_activity(scope)}) WHERE idle LIMIT 1"):
        return f"FROM ({rows}) WHERE false"
    updates = f"FROM ({rows}) WHERE {OP} = 'update' AND _origin <> 'backfill'"
    if not any(version.families for version in scope.versions):
        return f"{updates} AND len(_changed) = 0"
    shown = dict(zip(scope.heading.types, scope.heading.shown, strict=True))
    row = [f"_seq::HUGEINT // {scope.source.unit}", *(quoting.name(shown[name]) for name in scope.key(scope.latest))]
    return (
        f"{updates} WINDOW _row AS (PARTITION BY {', '.join(row + [SHARD] * (table in view.shards))}) "
        "QUALIFY max(len(_changed)) OVER _row = 0 AND _seq = min(_seq) OVER _row ORDER BY _seq"
    )


def keyed_writes(scope: Scope) -> str:
    """Each write to a row that the latest key can name, with that key as v0, v1 and so on."""
    heading, span = scope.key_heading, between(scope.after, scope.through)
    blank = [f"{value} AS v{index}" for index, value in enumerate(heading.blank())]
    blank += [f"'' AS {name}" for name in (OP, "_cells", "_sent", SHARD)]
    selects = [f"SELECT {', '.join(blank)}, 0 AS part, {quoting.instant(None)} AS {TS} WHERE false"]
    for number, (shard, epoch) in scope.keyed_parts():
        rows = row_changes(scope, epoch, *scope.key_values(epoch), where=span)
        selects.append(f"SELECT *, {number} AS part, {quoting.text(shard)} AS {SHARD} FROM ({rows})")
    return f"FROM ({quoting.union(selects)}) WHERE {OP} IN {WRITES}"


def _activity(scope: Scope, width: int | None = None) -> str:
    """Tallies and truncations. A TRUNCATE counts as one change, as it does in `changes()`."""
    selects = [
        f"SELECT bucket, {OP}, rows, {changed_nothing(epoch)} AS idle FROM ({tally})"
        for epoch, tally in counted_parts(scope, width)
    ]
    times = [change.ts for change in scope.schema_changes if change.kind == "truncate"]
    rows = [(None if ts is None or not width else ts // width * width, "truncate", 1, False) for ts in times]
    types = {"bucket": "BIGINT", OP: "VARCHAR", "rows": "BIGINT", "idle": "BOOLEAN"}
    return quoting.union([listing(types, rows), *selects])


def _checked(top: int | None) -> int | None:
    if top is not None and (not isinstance(top, int) or top < 1):
        raise BadQuery(f"top is how many rows to give, so it cannot be {top!r}. Give a positive number.")
    return top
