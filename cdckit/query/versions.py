"""SQL for a type 2 slowly changing dimension: each value that a row had, and from when to when."""

from collections.abc import Iterator, Sequence

from cdckit.model.changes import COMMIT, OP, STEP, TS
from cdckit.model.errors import BadQuery
from cdckit.model.schema import Version
from cdckit.model.timeline import NEVER
from cdckit.query import quoting
from cdckit.query.as_of import incomplete, refuse_unknown_values, rows_at
from cdckit.query.cells import Row, Rows, carriers, identity, named
from cdckit.query.cuts import Cut, time_at
from cdckit.query.heading import Heading
from cdckit.query.merging import with_carriers
from cdckit.query.net import deltas, moves_of, touches
from cdckit.query.resolved import epochs_of
from cdckit.query.shards import per_shard
from cdckit.query.state import no_rows, state
from cdckit.query.view import Life, View


def versions(view: View, table: str, columns: str | Sequence[str] | None = None, partial: bool = False) -> str:
    chosen = [columns] if isinstance(columns, str) else columns
    return per_shard(view, table, lambda name: _versions(view, name, chosen, partial))


def _versions(view: View, name: str, chosen: Sequence[str] | None, partial: bool) -> str:
    tenures = list(_tenures(view, name))
    heading = Heading.of([held[-1] for _, held in tenures])
    if chosen:
        names = {column.lower(): column for column in heading.types}
        if unknown := [column for column in chosen if column.lower() not in names]:
            raise BadQuery(f"{name} has no column {unknown[0]!r}. It has {', '.join(heading.types)}.")
        heading = heading.only([*tenures[-1][1][-1].key_names, *(names[column.lower()] for column in chosen)])
    return quoting.union(_tenure_sql(view, life, held, heading, partial) for life, held in tenures)


def _tenures(view: View, name: str) -> Iterator[tuple[Life, list[Version]]]:
    """The stretches in which one generation of one table bore the name."""
    held: list[Version] = []
    bearers = view.named[name]
    for (life, version), following in zip(bearers, [*(version for _, version in bearers[1:]), None], strict=True):
        held.append(version)
        if (
            not following
            or following.begins_empty
            or (following.table_id, following.start) != (version.table_id, version.end)
        ):
            yield life, held
            held = []


def _tenure_sql(view: View, life: Life, held: list[Version], heading: Heading, partial: bool) -> str:
    first, last, source = held[0], held[-1], life.source
    start = max(first.start, 1)  # seq 0 is before every change, where a feed has no state to give
    doubts = [doubt for doubt in life.doubts if doubt.start < last.end and doubt.end > start]
    opened = first.start - first.start % source.unit + source.unit - 1  # the end of the transaction that began it
    reversible = any(0 < each.start <= opened < each.snapshot == last.end for each in life.reversals)
    reversible = bool(doubts) and reversible and last.start <= opened
    if doubts and not partial and not reversible:
        renewed = any(version.start == last.end and version.begins_empty for version in life.versions)
        if last.end > opened and (first.start or not (renewed or not last.columns)):
            raise incomplete(life, last.name, None, doubts)
        never = quoting.instant(None)  # a table that is older than the log begins at its snapshot or TRUNCATE
        return f"{heading.select(heading.blank(), valid_from=never, valid_to=never)} WHERE false"
    epochs = epochs_of(view, life, last, with_old=True)
    earlier, epochs = epochs[: -len(held)], epochs[-len(held) :]
    seed = no_rows(last)
    if reversible:
        _, seed = rows_at(view, last.name, None, Cut(opened), partial=True)
    elif earlier:
        seed = state(view, earlier, NEVER, complete=not doubts).carried(carriers([earlier[-1].version, *held])[0])
    moves = moves_of(view, *with_carriers(view, epochs), (opened if reversible else -1, NEVER))
    key = last.key if all(each.key == last.key for each in held) else ()
    shown = [column.id for column in last.visible if (last.table_id, column.id) in heading.names]
    everything = named([seed.cells, *(row for part in moves for row in (part.comes, part.goes))])
    names = {column_id: cell for column_id, cell in everything.items() if column_id in (*shown, *key)}
    began = quoting.instant(time_at(view, source, first.start))
    ended = quoting.instant(time_at(view, source, last.end) if last.end < NEVER else None)
    joined = any(each.start and each.snapshot == first.start for each in life.reversals)  # to the stretch before
    ts = f"CASE WHEN {OP} <> 'snapshot' THEN {TS} END" if joined else TS
    stamp = (f"coalesce({ts}, {began}) AS ts", f"({COMMIT}::HUGEINT << 60) + {STEP} // {source.unit} AS txn")
    parts = [f"SELECT *, 1 AS delta, -1 AS turn, {began} AS ts, -1::HUGEINT AS txn FROM ({seed.select(names)})"]
    if moves:
        parts += [touches(moves, names, key, *stamp)] if key else deltas(moves, names, *stamp)
    events = quoting.union(parts)
    if not partial:
        refuse_unknown_values(view, life, last, Rows(events, names), None, backwards=False)
    spans = _by_key(events, names, key, ended) if key else _by_count(events, names, ended)
    if reversible:  # the snapshot gives those again
        spans = f"FROM ({spans}) WHERE since IS DISTINCT FROM {ended}"
    return f"{heading.select(heading.values(last, names), valid_from='since', valid_to='until')} FROM ({spans})"


def _by_key(events: str, names: Row, key: tuple[int, ...], ended: str) -> str:
    """Keep each key's last touch in a transaction, if that left another value than the one before."""
    keys, values = ", ".join(identity(names, key)), ", ".join(cell.value for cell in names.values())
    by_turn = f"(PARTITION BY {keys} ORDER BY turn)"
    committed = (
        f"SELECT *, CASE WHEN turn & 1 = 1 THEN ({values}, 0) END AS value FROM ({events}) "
        f"QUALIFY lead(txn) OVER {by_turn} IS DISTINCT FROM txn"
    )
    changed = f"FROM ({committed}) QUALIFY value IS DISTINCT FROM lag(value) OVER {by_turn}"
    return f"SELECT *, ts AS since, lead(ts, 1, {ended}) OVER {by_turn} AS until FROM ({changed}) QUALIFY turn & 1 = 1"


def _by_count(events: str, names: Row, ended: str) -> str:
    """The n-th copy of a row lives from when its count reaches n until the count falls below n."""
    values = ", ".join(cell.value for cell in names.values())
    net = (
        f"SELECT {values}, txn, any_value(ts) AS ts, sum(delta)::BIGINT AS delta FROM ({events}) GROUP BY {values}, txn"
    )
    counted = f"SELECT *, sum(delta) OVER (PARTITION BY {values} ORDER BY txn)::BIGINT AS total FROM ({net})"
    copies = (
        f"SELECT *, unnest(range(least(total, total - delta), greatest(total, total - delta))) AS copy FROM ({counted})"
    )
    until = f"lead(ts, 1, {ended}) OVER (PARTITION BY {values}, copy ORDER BY txn)"
    return f"SELECT *, ts AS since, {until} AS until FROM ({copies}) QUALIFY delta > 0"
