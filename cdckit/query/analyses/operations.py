"""SQL for a table's row changes by time, by key and by transaction."""

from typing import Literal

from cdckit.model.changes import BEGAN, COMMIT, OP, STEP, TS, distinct_names
from cdckit.model.errors import BadQuery
from cdckit.model.points import OFFSET_BITS, Point, show_position
from cdckit.model.timeline import STEPS, Notation
from cdckit.query import quoting
from cdckit.query.analyses.scope import Bucket, Part, Scope, bucket_of
from cdckit.query.analyses.tallies import WRITES, changed_nothing, row_changes, tallies
from cdckit.query.changes import changes
from cdckit.query.listings import listing
from cdckit.query.positions import SEQ, between
from cdckit.query.shards import SHARD
from cdckit.query.view import View
from cdckit.store.segments import TRANSACTIONS

Ranking = Literal["rows", "duration", "time"]

_ORDERS = {"rows": "rows DESC, inserts, _seq", "duration": "duration DESC NULLS LAST, rows DESC, _seq", "time": "_seq"}


def operations(
    view: View, table: str, since: Point | None = None, until: Point | None = None, bucket: Bucket = None
) -> str:
    scope = Scope(view, table, since, until)
    width = scope.bucket_width(bucket)
    return (
        f"SELECT make_timestamptz(bucket) AS bucket_start, make_timestamptz(bucket + {width}) AS bucket_end, {OP}, "
        "sum(rows)::BIGINT AS rows, sum(CASE WHEN idle THEN rows ELSE 0 END)::BIGINT AS unchanged "
        f"FROM (SELECT *, {bucket_of(TS, width)} AS bucket FROM ({_activity(scope)}) WHERE rows > 0) "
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
    if rank not in _ORDERS:
        raise BadQuery(f"Transactions cannot be ranked by {rank!r}. Give 'rows', 'duration' or 'time'.")
    scope = Scope(view, table, since, until)
    kinds = {"rows": f"{OP} <> 'truncate'", **{f"{op}s": f"{OP} = '{op}'" for op in WRITES}}
    counts = ", ".join(f"coalesce(sum(rows) FILTER ({kind}), 0)::BIGINT AS {name}" for name, kind in kinds.items())
    # A scattered transaction has a commit for each change. Its id holds them together, but may be used again far off.
    same = f"txn, {COMMIT} >> {OFFSET_BITS}" if scope.source.scattered else f"{COMMIT}, {STEP}"
    grouped = (
        f"SELECT min({COMMIT}) AS {COMMIT}, min({STEP}) AS {STEP}, max({TS}) AS {TS}, max(txn) AS _txn, {counts}, "
        f"arg_max(position, {COMMIT}) AS _position, max(ddl) AS schema_change FROM ({_activity(scope)}) GROUP BY {same}"
    )
    listed = [s for s in view.segments(scope.source, TRANSACTIONS) if s.last > scope.after and s.first <= scope.through]
    starts = listing({COMMIT: "BIGINT", BEGAN: "TIMESTAMPTZ"}, [])
    if any(BEGAN in segment.fields for segment in listed):
        span = between(scope.after, scope.through)
        starts = f"SELECT {COMMIT}, min({BEGAN}) AS {BEGAN} FROM {view.scan(listed)} WHERE {span} GROUP BY ALL"
    duration = f"to_microseconds(epoch_us({TS}) - epoch_us(CASE WHEN {BEGAN} > {TS} THEN {TS} ELSE {BEGAN} END))"
    return (
        f"SELECT {TS}, {', '.join(kinds)}, {duration} AS duration, schema_change, _txn, _position, {SEQ} AS _seq "
        f"FROM ({grouped}) LEFT JOIN ({starts}) USING ({COMMIT}) ORDER BY {_ORDERS[rank]} {_limit(top)}"
    )


def hot_keys(
    view: View, table: str, since: Point | None = None, until: Point | None = None, top: int | None = 20
) -> str:
    scope = Scope(view, table, since, until)
    counts = {"writes": "count(*)", **{f"{op}s": f"count(*) FILTER ({OP} = '{op}')" for op in WRITES}}
    counts["last_write"] = f"max({TS})"
    names = distinct_names(scope.key(scope.latest), [*counts, SHARD])
    keys = {f"v{index}": name for index, name in enumerate(names)} | ({SHARD: SHARD} if table in view.shards else {})
    selected = [f"{value} AS {quoting.name(name)}" for value, name in keys.items()]
    selected += [f"{value} AS {name}" for name, value in counts.items()]
    places = ", ".join(str(place + 1) for place in range(len(keys))) or "()"
    order = ", ".join([f"{len(keys) + 1} DESC", *([places] if keys else [])])
    return (
        f"SELECT {', '.join(selected)} FROM ({keyed_writes(scope)}) "
        f"GROUP BY {places} HAVING count(*) > 0 ORDER BY {order} {_limit(top)}"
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
    heading, span = scope.heading.only(scope.key(scope.latest)), between(scope.after, scope.through)
    blank = [f"{value} AS v{index}" for index, value in enumerate(heading.blank())]
    blank += [f"'' AS {name}" for name in (OP, "_cells", "_sent", SHARD)]
    selects = [f"SELECT {', '.join(blank)}, 0 AS part, {quoting.instant(None)} AS {TS} WHERE false"]
    for number, (shard, epoch) in enumerate(scope.parts):
        if heading.types and heading.types.keys() <= set(scope.names(epoch.version)):
            rows = row_changes(scope, epoch, *heading.values(epoch.version, epoch.after()), where=span)
            selects.append(f"SELECT *, {number} AS part, {quoting.text(shard)} AS {SHARD} FROM ({rows})")
    return f"FROM ({quoting.union(selects)}) WHERE {OP} IN {WRITES}"


def _activity(scope: Scope) -> str:
    """Tallies and schema changes. A TRUNCATE counts as one change, as it does in `changes()`."""

    def of_part(part: Part) -> str:
        kept = f"{COMMIT}, {STEP}, {TS}, {OP}, txn, position, rows"
        return f"SELECT {kept}, {changed_nothing(part.epoch)} AS idle FROM ({tallies(scope, part)})"

    source, rows = scope.source, []
    for change in scope.schema_changes:
        place = divmod(change.seq - change.seq % source.unit, STEPS)
        position = change.position if source.notation == Notation.LISTED else show_position(source, change.seq)
        emptied = int(change.kind == "truncate")
        rows.append((*place, change.ts, "truncate", change.txn, position, change.kind, emptied, False))
    types = {COMMIT: "BIGINT", STEP: "BIGINT", TS: "TIMESTAMPTZ"}
    types |= dict.fromkeys((OP, "txn", "position", "ddl"), "VARCHAR") | {"rows": "BIGINT", "idle": "BOOLEAN"}
    return quoting.union([listing(types, rows), *map(of_part, scope.parts)])


def _limit(top: int | None) -> str:
    if top is not None and (not isinstance(top, int) or top < 1):
        raise BadQuery(f"top is how many rows to give, so it cannot be {top!r}. Give a positive number.")
    return "" if top is None else f"LIMIT {top}"
