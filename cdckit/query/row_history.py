"""One row's life: its changes, followed through changes of its key, and the change that last set each cell."""

from collections.abc import Iterator
from typing import NamedTuple

from cdckit.model.changes import COMMIT, MOVED, OP, STEP
from cdckit.model.errors import BadQuery
from cdckit.model.points import Point, show_position
from cdckit.model.schema import Inherited, Version
from cdckit.model.timeline import NEVER
from cdckit.query import quoting
from cdckit.query.as_of import exists, rows_at, version_at
from cdckit.query.cells import Epoch, named
from cdckit.query.changes import Bearers, epochs_between, no_changes, select_changes, select_truncation, truncations
from cdckit.query.checkpoints import by_key
from cdckit.query.cuts import Cut, cut_at, time_at
from cdckit.query.heading import Heading
from cdckit.query.listings import listing
from cdckit.query.merging import merged
from cdckit.query.positions import SEQ, SEQ_TYPE, between
from cdckit.query.row_keys import KeyColumns, KeyText, RowKey, parse_key
from cdckit.query.shards import folded, per_shard
from cdckit.query.view import View


class _Turn(NamedTuple):
    """A row comes to a key or leaves it."""

    seq: int
    comes: bool
    other_key: KeyText | None  # the key that it came from or went to
    other_seq: int


Stay = tuple[KeyText, int, int]  # a row has this key from one seq through another


class Finder:
    def __init__(self, view: View, bearers: Bearers, through: int = NEVER, keyed: Version | None = None) -> None:
        self._view, self._source, keyed = view, bearers[-1][0].source, keyed or bearers[-1][1]
        self.heading = Heading.of([version for _, version in bearers])
        epochs = epochs_between(view, bearers, through=through)
        one_key = all(version.key == keyed.key for _, version in bearers)
        self._parts = [
            (part, rows, columns)
            for epoch in (merged(view, epochs) if one_key else epochs)
            if (columns := KeyColumns.of(self.heading, keyed, epoch.version))
            for part, rows in by_key(view, epoch)
        ]
        self.keys_change = any(
            MOVED in part.fields or part.changes_any([c.id for c in columns.columns])
            for part, _, columns in self._parts
        )
        self._turns: dict[KeyText, list[_Turn]] = {}

    def turns(self, key: KeyText) -> list[_Turn]:
        if key not in self._turns:
            selects = list(self._turn_queries(key))
            found = self._view.fetch(quoting.union(selects)) if selects else []
            turns = (
                _Turn(int(seq), comes, other and tuple(other), int(other_seq)) for seq, comes, other, other_seq in found
            )
            # A key change that is sent as a delete and an insert shows twice; the telling with the link wins.
            distinct = {(turn.seq, turn.comes): turn for turn in sorted(turns, key=lambda turn: bool(turn.other_key))}
            self._turns[key] = [distinct[place] for place in sorted(distinct)]
        return self._turns[key]

    def _turn_queries(self, key: KeyText) -> Iterator[str]:
        select = "SELECT {} AS seq, {} AS comes, {} AS other, {} AS other_seq FROM {} WHERE {}".format
        for part, rows, columns in self._parts:
            after, before = part.after(), part.before()
            moved = part.changes_any([column.id for column in columns.columns]) or "false"
            came_from = f"CASE WHEN {moved} THEN {columns.text(before)} END"
            yield select(
                SEQ,
                f"{OP} <> 'delete'",
                came_from,
                SEQ,
                rows,
                f"{columns.equal(after, key)} AND ({OP} <> 'update' OR {moved})",
            )
            if moved != "false":
                yield select(
                    SEQ, "false", columns.text(after), SEQ, rows, f"({moved}) AND {columns.equal(before, key)}"
                )
            if MOVED in part.fields:
                this = f"{{'seq': {SEQ}, 'key': {columns.text(after)}, 'is_ours': {columns.equal(after, key)}}}"
                links = (
                    f"(SELECT {this} AS came, lag({this}) OVER (ORDER BY {COMMIT}, {STEP}) AS went FROM {rows} "
                    f"WHERE {MOVED} OR {OP} = 'delete' QUALIFY {MOVED})"
                )
                yield select("came.seq", "true", "went.key", "went.seq", links, "came.is_ours AND went NOTNULL")
                yield select("went.seq", "false", "came.key", "came.seq", links, "went.is_ours")

    def earlier(self, key: KeyText | None, seq: int) -> Iterator[Stay]:
        """The stays, back to its insert, of the row that has a key at `seq`."""
        while key:
            came = next((turn for turn in reversed(self.turns(key)) if turn.comes and turn.seq <= seq), None)
            yield key, came.seq if came else 0, seq
            key, seq = (came.other_key, came.other_seq - (came.other_seq == came.seq)) if came else (None, 0)

    def later(self, key: KeyText | None, seq: int) -> Iterator[Stay]:
        while key:
            went = next((turn for turn in self.turns(key) if not turn.comes and turn.seq > seq), None)
            yield key, seq, went.seq if went else NEVER
            key, seq = (went.other_key, went.other_seq) if went else (None, 0)

    def stays(self, key: KeyText) -> list[Stay]:
        """Of every row that ever had the key."""
        stays: list[Stay] = [(key, 0, NEVER)]
        for turn in self.turns(key) if self.keys_change else ():
            if turn.comes:
                stays += self.earlier(turn.other_key, turn.other_seq - (turn.other_seq == turn.seq))
            else:
                stays += self.later(turn.other_key, turn.other_seq)
        return stays

    def changes(self, stays: list[Stay]) -> list[str]:
        selects = []
        for part, rows, columns in self._parts:
            first, last = part.segments[0].first, part.segments[-1].last
            overlapping = dict.fromkeys(stay for stay in stays if stay[1] <= last and stay[2] >= first)
            wanted = [
                f"({columns.equal(part.after(), key)} AND {between(since - 1, until)})"
                for key, since, until in overlapping
            ]
            if wanted:
                selects.append(
                    f"{select_changes(self._source, self.heading, part)} FROM {rows} WHERE {quoting.any_of(wanted)}"
                )
        return selects or [no_changes(self._source, self.heading)]


def history(view: View, table: str, key: RowKey) -> str:
    return per_shard(view, table, lambda name: _history(view, name, key), "_seq")


def _history(view: View, name: str, given: RowKey) -> str:
    source, finder = view.source_of(name), Finder(view, view.named[name])
    selects = finder.changes(finder.stays(parse_key(view.named[name][-1][1], given)))
    emptied = [select_truncation(source, finder.heading, change) for change in truncations(source, name).values()]
    ends_a_life = "QUALIFY _op <> 'truncate' OR lag(_op) OVER (ORDER BY _seq) NOT IN ('delete', 'truncate')"
    sql = f"FROM ({quoting.union(selects + emptied)}) {ends_a_life if emptied else ''}"
    return f"{_with_removals(view, name, finder.heading, sql)} ORDER BY _seq"


def _with_removals(view: View, name: str, heading: Heading, changes: str) -> str:
    """A snapshot that replaces the table sends nothing for a row that went meanwhile. Show that as a delete."""
    source, renewals = view.source_of(name), []
    for life, version in view.named[name]:
        segments = view.segments_of(source, version)
        replaces = (
            version.begins_empty and version is not life.versions[0] and segments and "snapshot" in segments[0].ops
        )
        if replaces and version.start not in truncations(source, name) and not life.doubts_at(version.end - 1):
            position = show_position(source, version.start)
            renewals.append((str(version.start), str(version.end), time_at(view, source, version.start), position))
    if not renewals:
        return changes
    starts = listing({"start": "VARCHAR", "stop": "VARCHAR", "ts": "TIMESTAMPTZ", "place": "VARCHAR"}, renewals)
    start, stop = (f"renewal.{end}::{SEQ_TYPE}" for end in ("start", "stop"))
    values = [f"change.{quoting.name(column)}" for column in heading.shown]
    removal = heading.select(
        values,
        op="'delete'",
        origin="'backfill'",
        ts="renewal.ts",
        seq=start,
        position="renewal.place",
        before=heading.struct(values),
        changed=quoting.texts([]),
        absent=quoting.texts([]),
    )
    # The next change's place and operation, under two reserved names that no column of a history has.
    following = "lead(_seq) OVER (ORDER BY _seq) AS _valid_to, lead(_op) OVER (ORDER BY _seq) AS _valid_from"
    removals = (
        f"{removal} FROM (SELECT *, {following} FROM changes) AS change, ({starts}) AS renewal "
        f"WHERE change._op NOT IN ('delete', 'truncate') AND change._seq < {start} "
        f"AND coalesce(_valid_to >= {start}, true) "
        f"AND NOT coalesce(_valid_from = 'snapshot' AND _valid_to < {stop}, false) "
        f"QUALIFY {start} = min({start}) OVER (PARTITION BY change._seq)"
    )
    return f"WITH changes AS ({changes}) FROM ({quoting.union(['FROM changes', removals])})"


def blame(view: View, table: str, key: RowKey, at: Point | None = None, partial: bool = False) -> str:
    cut = cut_at(view, view.source_of(table), at, within_log=not partial)
    names = [name for name in view.members(table) if table not in view.shards or exists(view, name, cut.seq)]
    found = {name: sql for name in names if (sql := _blame(view, name, key, at, cut, partial))}
    if not found:
        raise BadQuery(f"{table} has no row with the key {key!r} at that point. history() shows when it had.")
    return folded(found) if table in view.shards else found[table]


def _blame(view: View, name: str, given: RowKey, at: Point | None, cut: Cut, partial: bool) -> str | None:
    life, version = version_at(view, name, cut.seq)
    generation, key = life.generation(version), parse_key(version, given)
    columns = [version.columns[position] for position in version.key_positions]
    ours = KeyColumns(columns).equal(named([Epoch(version, []).after()]), key)
    _, rows = rows_at(view, name, at, cut, partial=partial, wanted=ours)
    values = ", ".join(f"({quoting.shown(rows.cells[c.id].value, c.type)})::VARCHAR" for c in version.visible)
    if not (row := view.fetch(f"SELECT {values} FROM ({rows.sql}) WHERE {ours}")):
        return None
    finder = Finder(view, [(life, each) for each in generation], cut.seq)
    changes = quoting.union(finder.changes(list(finder.earlier(key, cut.seq))))
    everything = quoting.texts(column.name for column in version.visible)
    setters = {
        column: (int(seq), *rest)
        for column, seq, *rest in view.fetch(
            "SELECT name, _seq, _op, _origin, epoch_us(_ts), _txn, _position FROM ("
            f"SELECT unnest(CASE WHEN _op = 'update' THEN _changed ELSE {everything} END) AS name, "
            f"_seq, _op, _origin, _ts, _txn, _position FROM ({changes})) "
            "QUALIFY row_number() OVER (PARTITION BY name ORDER BY _seq DESC) = 1"
        )
    }
    for change in life.source.schema_changes:
        for column_name in _filled_by(generation, change.seq, version) if change.table_id == version.table_id else ():
            if change.seq > setters.get(column_name, (-1,))[0]:
                setters[column_name] = (
                    change.seq,
                    "alter",
                    "log",
                    change.ts,
                    change.txn,
                    show_position(life.source, change.seq),
                )
    types = {"column": "VARCHAR", "value": "VARCHAR", "_op": "VARCHAR", "_origin": "VARCHAR", "_ts": "TIMESTAMPTZ"}
    cells = zip(version.visible, row[0], strict=True)
    listed = [(column.name, value, *setters.get(column.name, (None,) * 6)[1:]) for column, value in cells]
    return listing(types | {"_txn": "VARCHAR", "_position": "VARCHAR"}, listed)


def _filled_by(generation: list[Version], seq: int, latest: Version) -> list[str]:
    """The latest names of the columns that a schema change gave values to."""
    filled = {
        c.id for each in generation[1:] if each.start == seq for c in each.columns if c.inherited != Inherited.KEPT
    }
    return [column.name for column in latest.visible if column.id in filled]
