"""Find one row under all its keys and its table's names, and have the store keep it out from then on."""

import copy
import secrets
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdckit.api.removal import Removal
from cdckit.model.changes import COMMIT, SQL, distinct_names
from cdckit.model.schema import Constant, Version
from cdckit.model.timeline import STEPS
from cdckit.query import quoting
from cdckit.query.cells import Epoch
from cdckit.query.cuts import cut_at
from cdckit.query.positions import SEQ
from cdckit.query.resolved import resolve_ahead
from cdckit.query.row_history import Finder, Stay
from cdckit.query.row_keys import KeyText, RowKey, parse_key
from cdckit.query.view import Life, View
from cdckit.store import rules as ruled
from cdckit.store import statements
from cdckit.store.catalog import Catalog
from cdckit.store.enforcing import Traces
from cdckit.store.erasures import are_erased, key_columns
from cdckit.store.hashing import KEY_VARIABLE, digests, key_file, mask_key, typed_constant
from cdckit.store.kin import is_copy
from cdckit.store.masking import masked_values
from cdckit.store.segments import STATEMENTS
from cdckit.store.trails import widened
from cdckit.store.writer import Writer

_SHORTEST_TELLING = 4  # characters of a value that is worth looking for in other statements


def erase(catalog: Catalog, new_view: Callable[[], View], table: str, key: RowKey, confirm: bool) -> Removal:
    if not confirm:
        return _plan(new_view(), table, key)[0]
    with Writer(catalog) as writer:
        removal = _carry_out(writer, new_view(), table, key)
    resolve_ahead(view := new_view(), view.named if removal.done else ())
    return removal


def _plan(view: View, table: str, key: RowKey) -> tuple[Removal, list["_Row"]]:
    name = view.full_name(table)
    rows = [row for member in view.members(name) if (row := _Row(view, member, key)).changes or row.may_have_expired()]
    removal = Removal(f"the row {key!r} of {name}", possible=bool(rows))
    for row in rows:
        for table_name, _ in row.changes:
            removal.tables[table_name] = removal.tables.get(table_name, 0) + 1
        removal.statements += row.count_statements() + len(row.ddl)
        if not row.changes:
            removal.notes.append(f"{row.table} has no such row now. If one has expired, sync targets will lose it.")
        if others := sorted({", ".join(map(str, stay[0])) for stay in row.stays if stay[0] != row.key}):
            removal.notes.append(f"It also had the key {'; '.join(others)}.")
        if row.referenced:
            removal.notes.append(
                "Other rows refer to it by a foreign key. They stay, and so does the key that they hold."
            )
    if sources := {row.source.label for row in rows if row.source.undecided or row.ddl}:
        removal.notes.append(
            f"DDL or a prepared transaction of {min(sources)} may show the row, so that is encrypted. "
            f"Later captures need the key, which is {KEY_VARIABLE} or else {key_file()}."
        )
    return removal, rows


def _carry_out(writer: Writer, view: View, table: str, key: RowKey) -> Removal:
    (removal, rows), rules = _plan(view, table, key), view.contents.settings.rules
    if not rows:
        return removal
    salt, erasures = rules.salt or secrets.token_hex(16), list(copy.deepcopy(rules.erasures))
    for new in (row.erasure(salt) for row in rows):
        alike = (
            old for old in erasures if (old.table, old.columns, old.hashed) == (new.table, new.columns, new.hashed)
        )
        if old := next(alike, None):
            old.stays += new.stays
            old.statements += new.statements
        else:
            erasures.append(new)
    seqs = {table: {seq for row in rows for name, seq in row.changes if name == table} for table in removal.tables}
    traces = Traces(seqs, lambda texts: np.any([row.shows_in(texts) for row in rows], axis=0))
    writer.revise(replace(rules, salt=salt, erasures=tuple(erasures)), {rows[0].source.id: []}, traces)
    return replace(removal, done=True)


class _Row:
    """Whatever had a key in the tables of one name."""

    def __init__(self, view: View, name: str, given: RowKey) -> None:
        self._view, self.table, self._version = view, name, view.named[name][-1][1]
        self.source, self.key = view.source_of(name), self._as_stored(parse_key(self._version, given))
        self._end = cut_at(view, self.source, None).seq
        versions = [version for version in self.source.versions if version.table_id >= 0]
        keys = key_columns(versions, name, self._version.key_names, self._end)
        lives = (life for bearers in view.named.values() for life, _ in bearers if life.source is self.source)
        self._finders = {
            life: Finder(view, [(life, version) for version in life.versions], keyed=keyed)
            for life in dict.fromkeys(lives)
            if (ids := keys.get(life.versions[0].table_id)) and (keyed := _keyed(life, ids))
        }
        self.stays = self._stays()
        self.changes: list[tuple[str, int]] = []  # each with the table's name at the time
        self._values: set[str] = set()
        self.referenced = False
        for life, finder in self._finders.items():
            self._gather(life, finder)
        self.ddl = self._telling_ddl()

    def may_have_expired(self) -> bool:
        """A sync target may still have it then, marked as deleted."""
        rules = self._view.contents.settings.rules
        return bool(self.source.horizon) and not are_erased(rules, self.table, self._typed(self.key), ever=True)[0]

    def _typed(self, key: KeyText) -> list[pa.Array]:
        columns = (self._version.columns[position] for position in self._version.key_positions)
        return [typed_constant(Constant(part), column.type) for part, column in zip(key, columns, strict=True)]

    def _telling_ddl(self) -> list[int]:
        """The seqs of the statements that have a value of its own."""
        changes = self.source.schema_changes
        texts = pa.array([change.statement for change in changes], "string")
        before, after = (
            statements.mention(t, self._values) for t in (texts, statements.without_values(texts, ddl=True))
        )
        return sorted({changes[index].seq for index in np.flatnonzero(pc.and_not(before, after))})

    def _as_stored(self, key: KeyText) -> KeyText:
        key_print = self._view.contents.settings.rules.key_print
        return tuple(
            masked_values(pa.array([part], "string"), None, ruled.HASH, lambda: mask_key(key_print))[0].as_py()
            if self._version.columns[position].mask
            else part
            for part, position in zip(key, self._version.key_positions, strict=True)
        )

    def _stays(self) -> list[Stay]:
        """A row that is copied to another table goes on there, and may change its key again."""
        stays = list(dict.fromkeys(stay for finder in self._finders.values() for stay in finder.stays(self.key)))
        copies = [v for life in self._finders for v in life.versions if is_copy(v.name)]
        for key, start, end in stays:  # it grows
            for life, finder in self._finders.items() if key != self.key else ():
                for turn in finder.turns(key):
                    if start <= turn.seq <= end and turn.other_key and not turn.comes:
                        stays += [stay for stay in finder.later(turn.other_key, turn.other_seq) if stay not in stays]
                if any(copy.start <= start < copy.end and copy not in life.versions for copy in copies):
                    stays += [stay for stay in finder.earlier(key, start) if stay not in stays]
        return stays

    def _gather(self, life: Life, finder: Finder) -> None:
        view, changes = self._view, quoting.union(finder.changes(self.stays))
        for (seq,) in view.fetch(f"SELECT _seq FROM ({changes}) WHERE _origin <> 'cascade'"):
            self.changes.append((next(v.name for v in life.versions if v.start <= seq < v.end), int(seq)))
        children = (child for bearers in view.named.values() for child, _ in bearers if life in child.parents.values())
        for child in dict.fromkeys(children):
            self.referenced |= any(self._refers(child, life, finder, changes))
        self._values.update(*map(_spellings, self._telling_values(life, finder, changes)))

    def _refers(self, child: Life, life: Life, finder: Finder, changes: str) -> Iterator[bool]:
        shown = dict(zip(finder.heading.types, finder.heading.shown, strict=True))
        for cascade in (cascade for cascade in child.cascades if child.parents[cascade.parent] is life):
            column = quoting.name(shown[finder.heading.names[cascade.parent, cascade.parent_columns[0]]])
            fold = "lower(strip_accents(rtrim({}::VARCHAR)))".format if cascade.folds[0] else "{}::VARCHAR".format
            for epoch in self._epochs(child):
                if cell := epoch.after().get(cascade.columns[0]):
                    rows = f"{self._view.scan(epoch.segments)} WHERE {fold(cell.value)}"
                    yield bool(
                        self._view.fetch(f"SELECT 1 FROM {rows} IN (SELECT {fold(column)} FROM ({changes})) LIMIT 1")
                    )

    def _epochs(self, life: Life) -> list[Epoch]:
        epochs = (Epoch(version, self._view.segments_of(self.source, version)) for version in life.versions)
        return [epoch for epoch in epochs if epoch.segments]

    def _telling_values(self, life: Life, finder: Finder, changes: str) -> set[str]:
        """Those that no other row of the table has had."""
        view, plain = self._view, distinct_names(list(finder.heading.types))
        cells = [*map(quoting.name, finder.heading.shown), *(f"_before.{quoting.name(name)}" for name in plain)]
        own = f"SELECT unnest([{', '.join(f'{cell}::VARCHAR' for cell in cells)}]) AS value FROM ({changes})"
        values = {
            value
            for (value,) in view.fetch(f"SELECT DISTINCT value FROM ({own})")
            if len(value or "") >= _SHORTEST_TELLING
        }
        if not view.segments(self.source, STATEMENTS):  # so the table is read only if some DDL has one of them
            ddl = "\n".join(change.statement or "" for change in self.source.schema_changes).lower()
            values = {value for value in values if any(text.lower() in ddl for text in _spellings(value))}
        ours = ", ".join(f"'{seq}'" for _, seq in self.changes)
        for epoch in self._epochs(life) if values and ours else ():
            listed = ", ".join(f"{cell.value}::VARCHAR" for cell in epoch.after().values())
            others = f"SELECT unnest([{listed}]) AS value FROM {view.scan(epoch.segments)} WHERE {SEQ} NOT IN ({ours})"
            shared = f"SELECT DISTINCT value FROM ({others}) WHERE value IN (SELECT unnest({quoting.texts(values)}))"
            values -= {value for (value,) in view.fetch(shared)}
        return values

    def shows_in(self, texts: pa.Array) -> pa.Array:
        """Which SQL texts have a value of its own, or its table's name and its key."""
        parts = {text for key, _, _ in self.stays for part in key if part for text in _spellings(part)}
        tables = {name.rpartition(".")[2] for name, _ in self.changes}
        by_key = pc.and_(statements.mention(texts, tables), statements.mention(texts, parts))
        return pc.or_(by_key, statements.mention(texts, self._values))

    def count_statements(self) -> int:
        commits, count = [seq // STEPS for _, seq in self.changes], 0
        for segment in self._view.segments(self.source, STATEMENTS):
            batch = self._view.catalog.read(segment.path, [COMMIT, SQL])
            texts = batch[SQL].combine_chunks()
            chosen = np.isin(batch[COMMIT].to_numpy(), commits) | np.asarray(self.shows_in(texts))
            count += pc.sum(pc.not_equal(statements.blanked(texts, chosen), texts)).as_py() or 0
        return count

    def erasure(self, salt: str) -> ruled.Erasure:
        columns = [self._version.columns[position] for position in self._version.key_positions]
        stays = [
            ruled.Stay(
                digests(self._typed(key), salt)[0].as_py(),
                *widened(self.source, start, end),
                self._end,
                vacant=not self.changes,
                asked=key == self.key,
                referenced=self.referenced,
            )
            for key, start, end in self.stays
        ]
        hashed = tuple(bool(column.mask) for column in columns)
        return ruled.Erasure(self.source.id, self.table, tuple(self._version.key_names), hashed, stays, [], self.ddl)


def _spellings(value: str) -> set[str]:
    """As a string in SQL may have it."""
    escaped = {value, value.replace("\\", "\\\\")}
    escaped |= {text.replace("\n", "\\n").replace("\r", "\\r") for text in escaped}
    quotes = list(product(("'", "''", "\\'"), ('"', '""', '\\"')))
    return {text.replace("'", single).replace('"', double) for text in escaped for single, double in quotes}


def _keyed(life: Life, key: tuple[int, ...]) -> Version | None:
    fitting = (version for version in reversed(life.versions) if set(key) <= {column.id for column in version.columns})
    return next((replace(version, key=key) for version in fitting), None)
