"""The target's own record of which tables are ours, and how far each is synced.

A table is ours if its comment holds a token under which the watermarks table has a row. That row is written before
the table is made, so the one statement that makes or replaces a table also switches it to its watermark.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from cdckit.model.errors import TargetError
from cdckit.model.points import to_datetime
from cdckit.outputs.sync.layout import Field
from cdckit.outputs.sync.planner import Plan
from cdckit.outputs.sync.target import Target
from cdckit.outputs.sync.watermarks import Watermark

PREFIX = "_cdckit_"
WATERMARKS = f"{PREFIX}watermarks"

_COLUMNS = {
    **{"table_name": "VARCHAR", "token": "VARCHAR", "revision": "BIGINT"},
    **{"source_position": "VARCHAR", "source_time": "TIMESTAMPTZ", "watermark": "VARCHAR"},
}


@dataclass(frozen=True)
class Entry:
    token: str
    revision: int
    mark: Watermark


def comment_for(token: str) -> str:
    return f"Synced by cdckit:{token}"


class Ledger:
    """As read at the start of a sync. Names are compared without case, which is safe in every target."""

    def __init__(self, target: Target) -> None:
        self._target, self._table = target, target.table(WATERMARKS)
        self._comments = {name.lower(): comment or "" for name, comment in target.comments().items()}
        self._columns: dict[str, set[str]] = defaultdict(set)
        for table, column in target.columns():
            self._columns[table.lower()].add(column.lower())
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        if WATERMARKS in self._comments:
            for name, token, revision, mark in target.execute(
                f"SELECT table_name, token, revision, watermark FROM {self._table}"
            ):
                try:
                    self._entries[name.lower()].append(
                        Entry(token, revision, msgspec.json.decode(mark, type=Watermark))
                    )
                except (msgspec.DecodeError, TypeError) as error:
                    raise TargetError(
                        f"{target.label}: the watermark of {name} cannot be read ({error}). Upgrade cdckit, "
                        f"or drop that table and delete its row from {WATERMARKS}."
                    ) from None

    def prepare(self) -> list[str]:
        if WATERMARKS in self._comments:
            return []
        columns = ", ".join(f"{name} {self._target.column_type(type)}" for name, type in _COLUMNS.items())
        return [*self._target.prepare(), f"CREATE TABLE IF NOT EXISTS {self._table} ({columns})"]

    def entry(self, name: str) -> Entry | None:
        """None if the target has no such table."""
        if (comment := self._comments.get(name.lower())) is None:
            return None
        for entry in self._entries[name.lower()]:
            if entry.token in comment:
                return entry
        raise TargetError(
            f"{self._target.label} has a table {name} that cdckit did not create, or whose comment or watermark was "
            "removed, so it is left alone. Rename or drop it, or exclude the table."
        )

    def present(self, name: str, fields: Iterable[Field]) -> list[Field]:
        return [field for field in fields if self._target.spell(field.name).lower() in self._columns[name.lower()]]

    def staging_name(self, name: str, token: str = "") -> str:
        return f"{PREFIX}stage_{hashlib.sha256(name.lower().encode()).hexdigest()[:12]}_{token}"

    def leftovers(self, name: str) -> list[str]:
        """Statements that drop what a stopped sync of this table had staged."""
        pattern = re.compile(self.staging_name(name, "[0-9a-f]{32}"))
        return [f"DROP TABLE IF EXISTS {self._target.table(t)}" for t in self._comments if pattern.fullmatch(t)]

    def insert(self, name: str, token: str, plan: Plan) -> str:
        values = {"table_name": self._target.text(name), "token": f"'{token}'", "revision": "1", **self._progress(plan)}
        return f"INSERT INTO {self._table} ({', '.join(values)}) VALUES ({', '.join(values.values())})"

    def advance(self, entry: Entry, plan: Plan) -> str:
        """It changes no row if another sync came first."""
        values = {"revision": entry.revision + 1, **self._progress(plan)}
        return (
            f"UPDATE {self._table} SET {', '.join(f'{name} = {value}' for name, value in values.items())} "
            f"WHERE token = {self._target.text(entry.token)} AND revision = {entry.revision}"
        )

    def forget(self, name: str) -> list[str]:
        tokens = ", ".join(self._target.text(entry.token) for entry in self._entries[name.lower()])
        return [f"DELETE FROM {self._table} WHERE token IN ({tokens})"] if tokens else []

    def _progress(self, plan: Plan) -> dict[str, str]:
        text, time = self._target.text, to_datetime(plan.cut.ts)
        return {
            "source_position": text(plan.cut.position) if plan.cut.position else "NULL",
            "source_time": f"CAST('{time}' AS {self._target.column_type('TIMESTAMPTZ')})" if time else "NULL",
            "watermark": text(msgspec.json.encode(plan.mark).decode()),
        }
