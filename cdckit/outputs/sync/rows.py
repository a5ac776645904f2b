"""SQL, run on the store, for the rows to stage: one per key, with `gone` set on those that were deleted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cdckit.model.changes import OP
from cdckit.model.errors import BadQuery
from cdckit.model.grid import spell
from cdckit.model.schema import Version
from cdckit.outputs.sync.layout import Field, Layout, Role
from cdckit.query import quoting
from cdckit.query.as_of import refuse_unknown_values, rows_at, unknown_names
from cdckit.query.cells import Row, Rows, carriers
from cdckit.query.cuts import Cut
from cdckit.query.net import Moves, apply, moves_of
from cdckit.query.resolved import epochs_of
from cdckit.query.view import Life, View

GONE = "gone"


@dataclass(frozen=True)
class Member:
    """A table or a shard as it is at the cut, seen through the target's layout."""

    view: View
    life: Life
    version: Version
    cut: Cut
    layout: Layout

    def all_rows(self) -> str:
        gone = list(self._former_rows()) if self.layout.has(Role.DELETED) else []
        return self._with_gone(self._state(), gone)

    def moves(self, after: int, life: Life | None = None, version: Version | None = None) -> list[Moves]:
        life, version = life or self.life, version or self.version
        with_old = self.layout.has(Role.DELETED) or not self.layout.own_key
        epochs = epochs_of(self.view, life, version, self.cut.seq, with_old=with_old)
        return moves_of(self.view, epochs, carriers(life.generation(version)), (after, self.cut.seq))

    def net_changes(self, moves: Sequence[Moves]) -> str:
        """Where the key is the source's own, or there is none, this reads nothing but the moves."""
        touched = list(self._touched(self.version, moves, 0)) if self.layout.key else []
        if self.layout.key and not self.layout.own_key:
            keys = self._identity()
            live = f"FROM ({self._state()}) AS a SEMI JOIN ({quoting.union(touched)}) AS b ON {_same(keys)}"
        else:
            rows = apply(moves, None, self.version.key, complete=False)
            refuse_unknown_values(self.view, self.life, self.version, rows, None, backwards=False)
            live = self._select(self.version, rows)
        return self._with_gone(live, touched)

    def constants(self, row: Row, fields: Sequence[Field]) -> str:
        return f"SELECT {self._values(self.version, row, fields)}"

    def _state(self) -> str:
        _, rows = rows_at(self.view, self.version.name, None, self.cut, partial=self.layout.has(Role.UNKNOWN))
        live = self._select(self.version, rows)
        if self.layout.key and not self.layout.own_key:
            keys = ", ".join(self._identity())
            for values in self.view.fetch(f"SELECT {keys} FROM ({live}) GROUP BY ALL HAVING count(*) > 1 LIMIT 1"):
                pairs = zip(self.layout.key_fields, values, strict=True)
                shared = ", ".join(f"{field.name} = {spell(value)}" for field, value in pairs)
                raise BadQuery(
                    f"{self.version.name} has several rows with {shared}, so that is not a key. "
                    "Choose another in the columns file."
                )
        return live

    def _identity(self) -> list[str]:
        fields = self.layout.key_fields or [field for field in self.layout.fields if field.role == Role.DATA]
        return [self.layout.slots[field] for field in fields]

    def _with_gone(self, live: str, former: Sequence[str]) -> str:
        """Add the last values of each former row that is not among the live ones."""
        if not former:
            return f"SELECT *, false AS {GONE} FROM ({live})"
        keys = self._identity()
        return (
            f"WITH live AS MATERIALIZED ({live}) SELECT *, false AS {GONE} FROM live UNION ALL "
            f"SELECT * EXCLUDE (era, turn), true FROM ({quoting.union(former)}) AS a ANTI JOIN live AS b "
            f"ON {_same(keys)} "
            f"QUALIFY row_number() OVER (PARTITION BY {', '.join(keys)} ORDER BY era DESC, turn DESC) = 1"
        )

    def _former_rows(self) -> Iterator[str]:
        """From every generation that bore the name."""
        bearers = self.view.named[self.version.name]
        ends = {
            (life, life.generation(version)[0].start): version
            for life, version in bearers
            if version.start <= self.cut.seq
        }
        for era, ((life, _), version) in enumerate(ends.items()):
            moves = self.moves(-1, life, version)
            if self.layout.key:
                yield from self._touched(version, moves, era)
                continue
            for part in moves:  # without a key, only a delete or the end of the generation shows that a row went
                yield self._moved(version, part, part.comes, era, part.order, f"{OP} = 'delete'")
            if version.start < version.end <= self.cut.seq:
                _, rows = rows_at(self.view, version.name, None, Cut(version.end - 1), partial=True)
                yield f"SELECT *, {era} AS era, 0 AS turn FROM ({self._select(version, rows)})"

    def _touched(self, version: Version, moves: Sequence[Moves], era: int) -> Iterator[str]:
        """Every row that a change wrote or deleted, and every row as it was before its key changed."""
        key = [column.id for column in version.visible if column.name in self.layout.key]
        if version is not self.version and len(key) < sum(f.role == Role.DATA for f in self.layout.key_fields):
            return  # an earlier table of this name, whose rows the key cannot tell apart
        for part in moves:
            known = " AND ".join(f"NOT {part.comes[column_id].unknown or 'false'}" for column_id in key) or "true"
            yield self._moved(version, part, part.comes, era, f"{part.order} + 1", known)
            if moved := part.epoch.changes_any(key):
                yield self._moved(version, part, part.goes, era, part.order, f"{known} AND ({moved})")

    def _moved(self, version: Version, part: Moves, row: Row, era: int, turn: str, where: str) -> str:
        values = self._values(version, row, self.layout.fields, former=True)
        return f"SELECT {values}, {era} AS era, {turn} AS turn {part.source} AND ({where})"

    def _select(self, version: Version, rows: Rows) -> str:
        values = self._values(version, rows.cells, self.layout.fields, former=version is not self.version)
        return f"SELECT {values} FROM ({rows.sql})"

    def _values(self, version: Version, row: Row, fields: Sequence[Field], *, former: bool = False) -> str:
        """A former row may be older than a type, and must not stop the sync if it does not fit."""
        columns = {column.name: column for column in version.visible}

        def value(field: Field) -> str:
            if field.role == Role.SHARD:
                return quoting.text(version.name)
            if field.role == Role.UNKNOWN and not former:
                return unknown_names(version, Rows("", row))
            if field.role != Role.DATA or (column := columns.get(field.name)) is None:
                return quoting.null(field.type)
            stored = row[column.id].value
            shown = stored if column.type == field.type else quoting.shown(stored, column.type)
            if field.type == "JSON" and column.type not in ("JSON", "VARCHAR"):
                shown = f"to_json({shown})"
            return f"{'TRY_CAST' if former else 'CAST'}({shown} AS {quoting.stored_type(field.type)})"

        slots = self.layout.slots
        return ", ".join(f"{value(field)} AS {slots[field]}" for field in fields if field.role != Role.DELETED)


def _same(slots: Sequence[str]) -> str:
    return " AND ".join(f"a.{slot} IS NOT DISTINCT FROM b.{slot}" for slot in slots)
