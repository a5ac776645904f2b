"""An undo script with its conflicts. Both are kept in temporary files, so their size is not limited by memory."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

from cdckit.model.errors import BadQuery
from cdckit.model.grid import Grid, Shown, printable
from cdckit.model.points import Point
from cdckit.model.selection import Patterns
from cdckit.model.summary import counted
from cdckit.outputs.replacing import Location, absolute, replacing
from cdckit.outputs.undo.dialect import Dialect
from cdckit.outputs.undo.gaps import check_the_log
from cdckit.outputs.undo.mysql import MySQL
from cdckit.outputs.undo.postgres import Cockroach, Postgres, Yugabyte
from cdckit.outputs.undo.rewind import Conflict
from cdckit.outputs.undo.scope import Scope, scope_of
from cdckit.outputs.undo.script import Script
from cdckit.outputs.undo.statements import SEPARATOR
from cdckit.query import quoting
from cdckit.query.result import Result
from cdckit.query.view import View

_DIALECTS: dict[str | None, Dialect] = {
    "mysql": MySQL(),
    "postgres": Postgres(),
    "yugabyte": Yugabyte(),
    "cockroach": Cockroach(),
}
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
        options = f"format = 'nd', columns = {types}"
        file = f"read_json({quoting.path(folder.conflicts)}, {options})"
        stamps = (
            f"nullif(split_part({label}, '{SEPARATOR}', 1), '') AS {txn}, "
            f"make_timestamptz(TRY_CAST(split_part({label}, '{SEPARATOR}', 2) AS BIGINT)) AS {ts}"
            for label, txn, ts in (("label", "_txn", "_ts"), ("later_label", "later_txn", "later_ts"))
        )
        super().__init__(view, f"SELECT * EXCLUDE (label, later_label), {', '.join(stamps)} FROM {file}", "Conflicts")


class UndoPlan(Shown):
    """A script for you to read and run. Making it changes nothing."""

    def __init__(self, view: View, scope: Scope, dialect: Dialect, overwrite: bool, check_foreign_keys: bool) -> None:
        self._view, self._scope, self._folder = view, scope, _Folder()
        with (
            self._folder.body.open("w", encoding="utf-8", newline="") as body,
            self._folder.conflicts.open("wb") as log,
        ):
            script = Script(scope, dialect, overwrite, body, log)
            script.write(view)
        self._counts, self._conflicts = script.counts, script.conflicts
        if dialect.delete_warning and any(verb == "DELETE" for _, verb in script.counts):
            scope.note(dialect.delete_warning)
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
        return f"Undo script for {self._scope.source.label}: {counted(self.statements, 'statement')}"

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
    dialect: str | None,
) -> UndoPlan:
    txns: list[Point] = [] if txn is None else [txn] if isinstance(txn, Point) else list(txn)
    scope = scope_of(view, txns, since, until, tables, partial)
    if (words := _DIALECTS.get(dialect or scope.source.dialect)) is None:
        problem = f"There is no dialect {dialect!r}" if dialect else f"{scope.source.label} does not name its database"
        raise BadQuery(f"{problem}. Give dialect (--dialect) as one of {', '.join(map(str, _DIALECTS))}.")
    check_the_log(view, scope)
    plan = UndoPlan(view, scope, words, overwrite, check_foreign_keys)
    if txns and not plan.statements and not plan.notes:
        raise BadQuery(
            f"{', '.join(map(str, txns))} changed no rows of those tables. transactions() lists what each did."
        )
    return plan
