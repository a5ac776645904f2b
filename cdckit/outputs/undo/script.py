"""Write the statements of an undo script, and its conflicts, as the changes stream past."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO, TextIO

import msgspec

from cdckit.model.changes import INSERT, UPDATE, UPSERT
from cdckit.model.grid import printable
from cdckit.model.points import show_time
from cdckit.model.timeline import NEVER
from cdckit.outputs.undo.dialect import Dialect, Touched
from cdckit.outputs.undo.events import ARRIVAL, events
from cdckit.outputs.undo.rewind import Conflict, Rewinder
from cdckit.outputs.undo.scope import Scope, Target
from cdckit.outputs.undo.statements import BLANK, SEPARATOR, UNKNOWN, Statements
from cdckit.query.view import View


class Script:
    def __init__(self, scope: Scope, dialect: Dialect, overwrite: bool, body: TextIO, log: BinaryIO) -> None:
        self._scope, self._dialect, self._body, self._log = scope, dialect, body, log
        self._statements = [Statements(dialect, t.path, t.columns, t.key) for t in scope.targets]
        self._rewinders = [
            Rewinder(scope, target, statements, overwrite, self._report)
            for target, statements in zip(scope.targets, self._statements, strict=True)
        ]
        self.counts: Counter[tuple[str, str]] = Counter()
        self.conflicts: Counter[int] = Counter()  # by whether they were left out

    def write(self, view: View) -> None:
        names = [target.version.name for target in self._scope.targets]
        writable: dict[int, bool] = {}
        number, heading, left_at = 0, None, None
        changes = _with_moves_joined(events(view, self._scope, self._dialect), self._scope.targets)
        for index, op, chosen, contested, derived, place, label, row, old in changes:
            rewinder = self._rewinders[index]
            if chosen and index not in writable:
                writable[index] = self._is_writable(self._scope.targets[index])
            if op == UPSERT:
                if chosen and writable[index]:
                    rewinder.doubt(label, row)
                op, chosen = INSERT, False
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
        elif any(column.native.guessed for version in versions for column in version.visible):
            cause = "the log does not give the names and types of its columns"
            scope.lacks(name, cause, "Capture again with schema=FILE (--schema).")
        elif target.version.key and not target.key:
            scope.lacks(name, "the feed does not name its key", "Capture again with key (--key).")
        else:
            for former in dict.fromkeys(version.name for version in versions if version.name != name):
                scope.note(f"{former} has been renamed, so the script writes to {name}.")
                if any(life.versions[-1].name == former and life.versions[-1].end == NEVER for life in scope.asked):
                    scope.note(f"Another table is now named {former}. Rows that were copied into it are not put back.")
            return True
        return False

    def _report(self, conflict: Conflict) -> None:
        self.conflicts[conflict.left_out] += 1
        self._log.write(msgspec.json.encode(conflict._asdict()) + b"\n")


def _with_moves_joined(found: Iterator[tuple[Any, ...]], targets: list[Target]) -> Iterator[tuple[Any, ...]]:
    """Split the literals, and make one update of a key change that was sent as a delete and an insert."""
    arrivals: dict[int, list[str]] = {}
    for index, op, chosen, contested, derived, place, label, literals, old_literals in found:
        row, old = literals.split(SEPARATOR), old_literals.split(SEPARATOR)
        if op == ARRIVAL:
            arrivals[index] = row
            continue
        if arrivals and (arrived := arrivals.pop(index, None)):
            cells = zip(row, arrived, targets[index].columns, strict=True)
            old = [BLANK if was == now and not (column.mask and was == UNKNOWN) else was for was, now, column in cells]
            op, row = UPDATE, arrived
        yield index, op, chosen, contested, derived, place, label, row, old


def _heading(label: str) -> str:
    txn, _, micros = label.rpartition(SEPARATOR)
    return f"\n-- {printable(txn) or 'A transaction'}{f' at {show_time(int(micros))}' if micros else ''}\n"
