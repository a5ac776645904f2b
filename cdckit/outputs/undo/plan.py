"""An undo script with its conflicts. Both are kept in temporary files, so their size is not limited by memory."""

import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import msgspec

from cdckit.model.errors import BadQuery
from cdckit.model.grid import Grid, Shown, printable
from cdckit.model.points import Point, show_time
from cdckit.model.selection import Patterns
from cdckit.model.timeline import NEVER
from cdckit.outputs.replacing import Location, absolute, replacing
from cdckit.outputs.undo.dialect import Dialect, Touched
from cdckit.outputs.undo.events import SEPARATOR, events_sql
from cdckit.outputs.undo.mysql import MySQL
from cdckit.outputs.undo.postgres import Cockroach, Postgres, Yugabyte
from cdckit.outputs.undo.rewind import Conflict, Rewinder
from cdckit.outputs.undo.scope import Scope, Target, scope_of
from cdckit.outputs.undo.statements import Statements
from cdckit.query import engine, quoting
from cdckit.query.result import Result
from cdckit.query.view import View

_DIALECTS: dict[str | None, Dialect] = {
    "mysql": MySQL(),
    "postgres": Postgres(),
    "yugabyte": Yugabyte(),
    "cockroach": Cockroach(),
}
_BATCH_ROWS = 8192
_SORT_MEGABYTES = 384  # beyond this, DuckDB sorts on disk
_VERBS = ("INSERT", "UPDATE", "DELETE")


class _Folder:
    """Lasts as long as anything refers to it."""

    def __init__(self) -> None:
        path = Path(tempfile.mkdtemp(prefix="cdckit-undo-"))
        self.body, self.conflicts = path / "body.sql", path / "conflicts.jsonl"
        weakref.finalize(self, shutil.rmtree, path, ignore_errors=True)


class _Conflicts(Result):
    def __init__(self, view: View, folder: _Folder) -> None:
        self._folder = folder
        types = {name: "BOOLEAN" if name == "left_out" else "VARCHAR" for name in Conflict._fields}
        file = f"read_json({quoting.path(folder.conflicts)}, format = 'nd', columns = {types}, maximum_object_size = {2**30})"
        stamps = (
            f"nullif(split_part({label}, '{SEPARATOR}', 1), '') AS {txn}, "
            f"make_timestamptz(TRY_CAST(split_part({label}, '{SEPARATOR}', 2) AS BIGINT)) AS {ts}"
            for label, txn, ts in (("label", "_txn", "_ts"), ("later_label", "later_txn", "later_ts"))
        )
        super().__init__(view, f"SELECT * EXCLUDE (label, later_label), {', '.join(stamps)} FROM {file}", "Conflicts")


class UndoPlan(Shown):
    """A script for you to read and run. Making it changes nothing."""

    def __init__(self, view: View, scope: Scope, overwrite: bool, check_foreign_keys: bool) -> None:
        if (dialect := _DIALECTS.get(scope.source.dialect)) is None:
            raise BadQuery(
                f"It is not known which SQL {scope.source.label} speaks. Undo needs a binlog, a changefeed, or Debezium "
                "events with their `source` block."
            )
        self._view, self._scope, self._folder = view, scope, _Folder()
        with (
            self._folder.body.open("w", encoding="utf-8", newline="") as body,
            self._folder.conflicts.open("wb") as log,
        ):
            script = _Script(scope, dialect, overwrite, body, log)
            script.write(_events(view, scope, dialect))
        self._counts, self._conflicts = script.counts, script.conflicts
        self._opening, self._closing = dialect.frame(script.touched(), check_foreign_keys)

    @property
    def statements(self) -> int:
        """How many rows the script writes."""
        return self._counts.total()

    @property
    def conflicts(self) -> Result:
        """One row per cell, or row, that cannot simply be put back. Values are shown as SQL literals."""
        return _Conflicts(self._view, self._folder)

    @property
    def notes(self) -> list[str]:
        """What to know before running it. The script opens with the same."""
        counts = (f"{self._conflicts[left_out]:,} {fate}" for left_out, fate in ((1, "left out"), (0, "overwritten")))
        return [f"Conflicts with later changes: {', '.join(counts)}."] * bool(self._conflicts) + self._scope.notes

    @property
    def sql(self) -> str:
        """The whole script. `save` writes a large one without holding it in memory."""
        return b"".join(self.chunks()).decode()

    def chunks(self) -> Iterator[bytes]:
        """The script in UTF-8, a piece at a time."""
        comments = "".join(f"-- {printable(line)}\n" for line in (self._title(), *self.notes))
        yield f"{comments}{self._opening}".encode()
        with self._folder.body.open("rb") as body:
            yield from iter(lambda: body.read(1 << 20), b"")
        yield f"\n{self._closing}".encode()

    def save(self, path: Location) -> Path:
        with replacing(target := absolute(path)) as draft, draft.open("wb") as file:
            file.writelines(self.chunks())
        return target

    def _title(self) -> str:
        return (
            f"Undo script for {self._scope.source.label}: {self.statements:,} statement{'s' * (self.statements != 1)}"
        )

    def grid(self) -> Grid:
        tables = dict.fromkeys(table for table, _ in self._counts)
        rows = [(table, *(self._counts[table, verb] for verb in _VERBS)) for table in tables]
        return Grid(["table", "inserts", "updates", "deletes"] if rows else [], rows, self._title(), self.notes)


def undo(
    view: View,
    txn: Point | Sequence[Point] | None,
    since: Point | None,
    until: Point | None,
    tables: Patterns,
    *,
    overwrite: bool,
    partial: bool,
    check_foreign_keys: bool,
) -> UndoPlan:
    txns = [] if txn is None else list(txn) if isinstance(txn, list | tuple | set) else [txn]
    plan = UndoPlan(view, scope_of(view, txns, since, until, tables, partial), overwrite, check_foreign_keys)
    if txns and not plan.statements and not plan.notes:
        raise BadQuery(
            f"{', '.join(map(str, txns))} changed no rows of those tables. transactions() lists what each did."
        )
    return plan


def _events(view: View, scope: Scope, dialect: Dialect) -> Iterator[tuple[Any, ...]]:
    if (sql := events_sql(view, scope, dialect)) is None:
        return
    with closing(engine.connect()) as connection, engine.reporting_failures():  # of its own, for these settings
        connection.execute(f"SET threads = 2; SET memory_limit = '{_SORT_MEGABYTES}MB'")
        for batch in connection.sql(sql).to_arrow_reader(_BATCH_ROWS):
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


class _Script:
    def __init__(self, scope: Scope, dialect: Dialect, overwrite: bool, body: TextIO, log: BinaryIO) -> None:
        self._scope, self._dialect, self._body, self._log = scope, dialect, body, log
        self._statements = [Statements(dialect, t.path, t.columns, t.key) for t in scope.targets]
        self._rewinders = [
            Rewinder(scope, target, statements, overwrite, self._report)
            for target, statements in zip(scope.targets, self._statements, strict=True)
        ]
        self.counts: Counter[tuple[str, str]] = Counter()
        self.conflicts: Counter[int] = Counter()  # by whether they were left out

    def write(self, events: Iterator[tuple[Any, ...]]) -> None:
        names = [target.version.name for target in self._scope.targets]
        writable: dict[int, bool] = {}
        number, heading, left_at = 0, None, None
        for index, op, chosen, contested, derived, place, label, literals, old_literals in events:
            rewinder, row, old = self._rewinders[index], literals.split(SEPARATOR), old_literals.split(SEPARATOR)
            if chosen and index not in writable:
                writable[index] = self._is_writable(self._scope.targets[index])
            if chosen and derived and place == left_at:
                rewinder.leave(label, row)
                chosen = False
            chosen, keys_kept = chosen and writable[index], rewinder.keys_kept
            if contested:
                statements = rewinder.follow(op, chosen, label, row, old)
            else:
                statements = rewinder.undo(op, label, row, old) if chosen else ()
            if chosen and not derived and (not statements or rewinder.keys_kept > keys_kept):
                left_at = place  # so what cascaded from it stays too
            for statement in statements:
                if label != heading:
                    heading = label
                    self._body.write(_heading(label))
                number += 1
                self.counts[names[index], statement[:6]] += 1
                self._body.write(self._dialect.checked(statement, number))

    def touched(self) -> Touched:
        touched = Touched()
        for statements in self._statements:
            statements.add_to(touched)
        return touched

    def _is_writable(self, target: Target) -> bool:
        scope, name = self._scope, target.version.name
        versions = [version for version in target.life.versions if version.end > scope.after + 1]
        if target.version.end < NEVER:
            scope.lacks(name, "the table has been dropped", "Export it as_of an earlier point, or give other tables.")
        elif any(column.native.guessed for version in versions for column in version.columns):
            scope.lacks(name, "the log does not name its columns", "Capture again with schema=FILE (--schema).")
        else:
            for former in dict.fromkeys(version.name for version in versions if version.name != name):
                scope.note(f"{former} has been renamed, so the script writes to {name}.")
            return True
        return False

    def _report(self, conflict: Conflict) -> None:
        self.conflicts[conflict.left_out] += 1
        self._log.write(msgspec.json.encode(conflict._asdict()) + b"\n")


def _heading(label: str) -> str:
    txn, _, micros = label.rpartition(SEPARATOR)
    return f"\n-- {printable(txn) or 'A transaction'}{f' at {show_time(int(micros))}' if micros else ''}\n"
