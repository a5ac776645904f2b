"""Walk a block of messages in order: queue rows and truncations go to the history, and changes to their tables."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import msgspec
import numpy as np

from cdckit.model.errors import SourceError
from cdckit.model.jit import Bytes, Ints
from cdckit.model.points import show_lsn
from cdckit.model.timeline import STEPS, seq_of
from cdckit.sources.feeds.arrays import groups_of
from cdckit.sources.postgres import batches
from cdckit.sources.postgres.batches import Batch, Layout, Sink
from cdckit.sources.postgres.catalog import QUEUE, Attribute, Base, Entry
from cdckit.sources.postgres.history import History, Stamp
from cdckit.sources.postgres.messages import (
    INSERT,
    RELATION,
    TRUNCATE,
    Records,
    Relation,
    read_insert,
    read_relation,
    read_truncated,
)
from cdckit.sources.postgres.state import Tracked
from cdckit.store.segments import TRANSACTIONS

_Target = tuple[Layout, int]  # with the start of its version
BasesOf = Callable[[list[tuple[int, int]]], list[Base]]  # by type and modifier


class Router:
    def __init__(self, history: History, sink: Sink, bases_of: BasesOf, *, yugabyte: bool) -> None:
        self._history, self._sink, self._bases_of, self._yugabyte = history, sink, bases_of, yugabyte
        self._relations: dict[int, Relation] = {}
        self._queues: set[int] = set()
        self._fits: dict[int, tuple[Relation, object, _Target]] = {}  # by leaf: what was last found to agree

    def skip(self, data: Bytes, messages: Records) -> None:
        """Of transactions that are sent again, only the Relation messages count."""
        self._relations |= {relation.oid: relation for relation in self._relations_in(data, messages).values()}

    def _relations_in(self, data: Bytes, messages: Records) -> dict[int, Relation]:
        places = np.flatnonzero(messages["kind"] == RELATION).tolist()
        relations = {at: read_relation(_text(data, messages[at])) for at in places}
        self._queues |= {relation.oid for relation in relations.values() if (relation.schema, relation.name) == QUEUE}
        return relations

    def route(self, data: Bytes, messages: Records, transactions: Records) -> None:
        kinds, oids, relations = messages["kind"], messages["oid"], self._relations_in(data, messages)
        controls = (kinds == RELATION) | (kinds == TRUNCATE) | np.isin(oids, list(self._queues))
        routes: dict[tuple[_Target, Relation], int] = {}
        chosen, start = np.full(len(messages), -1), 0
        for at in [*np.flatnonzero(controls).tolist(), len(messages)]:
            if start < at:
                self._choose(messages[start:at], chosen[start:at], routes)
            if relation := relations.get(at):
                self._relations[relation.oid] = relation
            elif at < len(messages):
                self._obey(messages[at], _text(data, messages[at]))
            start = at + 1
        self._dispatch(data, messages, chosen, list(routes))
        if len(listed := transactions[transactions["step"] > 0]):
            listed["step"] = 0
            self._sink.add(listed.nbytes, lambda: Batch(TRANSACTIONS, batches.transaction_list(listed)))

    def _obey(self, message: Records, text: bytes) -> None:
        if message["kind"] == TRUNCATE:
            for oid in (leaves := read_truncated(text)):
                self._target(oid, message)
            self._history.truncate(leaves, _stamp(message))
        elif message["kind"] == INSERT:
            row = read_insert(text, self._relations[int(message["oid"])])
            try:
                entry = msgspec.json.decode(row.get("data") or b"", type=Entry)
            except msgspec.DecodeError:  # not of our triggers; if it stands for DDL, that shows as unexplained
                return
            self._history.apply(entry, _stamp(message))

    def _choose(self, run: Records, chosen: Ints, routes: dict[tuple[_Target, Relation], int]) -> None:
        """Between two control messages, all of a relation's changes go the same way."""
        for rows in groups_of(np.ascontiguousarray(run["oid"])):
            first = run[0 if isinstance(rows, slice) else rows[0]]
            oid = int(first["oid"])
            if (target := self._target(oid, first)) and (tracked := self._history.owner(oid)):
                chosen[rows] = routes.setdefault((target, self._relations[oid]), len(routes))
                if tracked.in_doubt:
                    self._watch(tracked, self._relations[oid], run[rows])

    def _watch(self, tracked: Tracked, relation: Relation, changes: Records) -> None:
        """What the changes to a table in doubt tell of its rows."""
        inserts, tracked.streaming = changes["kind"] == INSERT, True
        if self._yugabyte:
            needed = len(changes) if tracked.awaited is None else tracked.awaited - tracked.resent
            if needed > 0 and inserts[:needed].all():
                self._history.count_resent(tracked, len(inserts[:needed]), int(changes[:needed]["commit"][-1]))
            else:
                tracked.resent = -STEPS  # a write came among the rows, so only a snapshot tells
        if self._yugabyte or not (relation.full or inserts.all()):
            tracked.whole_since = None

    def _target(self, oid: int, message: Records) -> _Target | None:
        if not (tracked := self._history.owner(oid)):
            return None
        if not (relation := self._relations.get(oid)):
            raise SourceError(f"The change at {show_lsn(int(message['commit']))} came without its Relation message.")
        fit = self._fits.get(oid)
        if not fit or fit[0] is not relation or fit[1] is not tracked.version:
            if not _agrees(relation, tracked):
                self._adopt(relation, tracked, _stamp(message))
            target = (self._history.layout(tracked), tracked.version.start)
            fit = self._fits[oid] = (relation, tracked.version, target)
        return fit[2] if tracked.captured else None

    def _adopt(self, relation: Relation, tracked: Tracked, stamp: Stamp) -> None:
        """Until something describes the table, its changes are stored as the Relation message has them."""
        bases = self._bases_of([(type, modifier) for _, type, modifier in relation.columns])
        columns = tuple(Attribute(0, *column, base) for column, base in zip(relation.columns, bases, strict=True))
        table, names = tracked.table, {column.name for column in columns}
        key = relation.key or (table.key if names.issuperset(table.key) else ())
        table = msgspec.structs.replace(table, columns=columns, key=key)
        if not table.partitioned:
            table = msgspec.structs.replace(table, schema=relation.schema, name=relation.name)
        self._history.unexplained(tracked, table, stamp)

    def _dispatch(self, data: Bytes, messages: Records, chosen: Ints, routes: list[tuple[_Target, Relation]]) -> None:
        by_target: dict[_Target, list[Relation]] = defaultdict(list)
        owners = np.zeros(len(routes), np.int64)  # each route's place among its target's
        for number, (target, relation) in enumerate(routes):
            owners[number] = len(by_target[target])
            by_target[target].append(relation)
        numbers = {target: number for number, target in enumerate(by_target)}
        targets = np.array([*(numbers[target] for target, _ in routes), -1])[chosen]
        for group in groups_of(targets):
            rows = np.arange(len(messages))[group]
            if (route := chosen[rows[0]]) < 0:
                continue
            target = routes[route][0]
            for piece in batches.pieces(len(rows), len(target[0].names)):
                part, relations = messages.take(rows[piece]), (by_target[target], owners[chosen[rows[piece]]])
                upserts = self._yugabyte and bool(target[0].key)  # which may send an update as an insert
                make = partial(batches.from_messages, data, part, *relations, target[0], upserts)
                self._sink.add(len(data) * len(part) // len(messages), make)


def _agrees(relation: Relation, tracked: Tracked) -> bool:
    table = tracked.table
    columns = [(column.name, column.type, column.modifier) for column in table.columns if column.sent]
    same_key = not relation.key or set(relation.key) == set(table.key)
    if table.partitioned:
        return same_key and sorted(relation.columns) == sorted(columns)
    return same_key and list(relation.columns) == columns and relation.name == table.name


def _text(data: Bytes, message: Records) -> bytes:
    return data[message["start"] : message["stop"]].tobytes()


def _stamp(message: Records) -> Stamp:
    return Stamp(seq_of(int(message["commit"]), int(message["step"])), int(message["ts"]), str(message["xid"]))
