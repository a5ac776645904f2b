"""Walk one table's changes from the newest back, and decide what each takes to undo.

A contested row is followed under the key that it had at that time in the log, together with the values that it will
have at that place in the script. The two differ by the edits that stay.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from cdckit.model.changes import DELETE, INSERT, UPDATE
from cdckit.outputs.undo.events import TRUNCATE
from cdckit.outputs.undo.scope import Scope, Target
from cdckit.outputs.undo.statements import BLANK, SEPARATOR, UNKNOWN, Literals, Statements

EDITED, REFRESHED, DELETED = "edited since", "refreshed since", "deleted since"
TAKEN, NOT_KNOWN, MASKED, CAUSE_STAYS = "key taken", "not known", "masked", "cause stays"

_LONGEST_SHOWN = 10_000  # characters of a value in a conflict
_OLD_VALUES = "Log full before-images (binlog_row_image=FULL, REPLICA IDENTITY FULL, diff), or capture a snapshot."


class Conflict(NamedTuple):
    table: str
    key: str
    column: str | None
    reason: str
    undo_to: str | None
    current: str | None
    left_out: bool
    label: str  # of the change to undo
    later_label: str | None


@dataclass(slots=True)
class _Followed:
    values: str | None  # literals, joined, which takes far less memory than a list; None once the row is gone
    edits: dict[int, str] | None = None  # by column, the label of the latest edit that stays
    by: str | None = None  # the label of the change that stays and that put the row at its key, or removed it


class Rewinder:
    def __init__(
        self, scope: Scope, target: Target, statements: Statements, overwrite: bool, report: Callable[[Conflict], None]
    ) -> None:
        self._scope, self._target, self._statements = scope, target, statements
        self._overwrite, self._report = overwrite, report
        self._identifying = target.key or list(range(len(target.columns)))
        self._identity = itemgetter(*self._identifying)
        self._generated = {index for index, column in enumerate(target.columns) if column.native.generated}
        self._then: dict[object, list[_Followed]] = defaultdict(list)  # several only where there is no key
        self._now: dict[object, _Followed] = {}
        self._emptied_by: str | None = None
        self.keys_kept = 0  # how often a row could not be given its old key

    def undo(self, op: int, label: str, row: list[str], old: list[str]) -> Sequence[str]:
        """The statements for a change that nothing contests."""
        if op == UPDATE:
            cells = [index for index, value in enumerate(old) if value and index not in self._generated]
            if UNKNOWN in old:
                cells = self._known(label, row, old, cells)
            return [self._statements.update(row, old, cells)] if cells and self._findable(label, row) else ()
        if op == INSERT:
            return [self._statements.delete(row)] if self._findable(label, row) else ()
        if UNKNOWN in row:
            self._known(label, row, row, range(len(row)))
            return ()
        return [self._statements.insert(row)]

    def follow(self, op: int, chosen: bool, label: str, row: list[str], old: list[str]) -> Sequence[str]:
        """The statements for a contested change. One that is not chosen stays, and needs none."""
        if op == TRUNCATE:
            self._then.clear()
            self._emptied_by = label
            return ()
        followed = _Followed(None, by=label) if op == DELETE else self._find(row)
        if op != INSERT:
            before = row if op == DELETE else [was or value for was, value in zip(old, row, strict=True)]
            self._then[self._identity(before)].append(followed)
        if chosen:
            if op == DELETE:
                return self._bring_back(followed, label, row)
            return self._remove(followed, label) if op == INSERT else self._revert(followed, label, row, old)
        if op == UPDATE:
            followed.edits = {index: label for index, value in enumerate(old) if value} | (followed.edits or {})
        if followed.by is None and (op == INSERT or any(old[index] for index in self._target.key)):
            followed.by = label
        return ()

    def leave(self, label: str, row: Literals) -> None:
        self._conflict(label, row, None, CAUSE_STAYS)

    def doubt(self, label: str, row: Literals) -> None:
        cause = "the feed began after some of its rows, and does not tell an insert from an update"
        self._scope.lacks(self._target.version.name, cause, _OLD_VALUES)
        self._conflict(label, row, None, NOT_KNOWN)

    def _find(self, row: Literals) -> _Followed:
        key = self._identity(row)
        if candidates := self._then.get(key):
            followed = candidates.pop()
            if not candidates:
                del self._then[key]
            return followed
        followed = _Followed(None, by=self._emptied_by)
        if self._emptied_by is None:
            self._place(followed, row)
        return followed

    def _place(self, followed: _Followed, row: Literals | None) -> None:
        if self._target.key:
            if followed.values is not None:
                self._now.pop(self._identity(followed.values.split(SEPARATOR)), None)
            if row is not None:
                self._now[self._identity(row)] = followed
        followed.values = None if row is None else SEPARATOR.join(row)

    def _remove(self, followed: _Followed, label: str) -> Sequence[str]:
        if followed.values is None:
            return ()  # as if it had never been inserted
        current = followed.values.split(SEPARATOR)
        for index, later in (followed.edits or {}).items():
            self._conflict(label, current, index, EDITED, None, current[index], later)
        if followed.edits and not self._overwrite:
            return ()
        if statements := self.undo(INSERT, label, current, current):
            self._place(followed, None)
        return statements

    def _bring_back(self, followed: _Followed, label: str, row: list[str]) -> Sequence[str]:
        if not (statements := self.undo(DELETE, label, row, row)) or (room := self._make_room(label, row)) is None:
            return ()
        followed.by = None
        self._place(followed, row)
        return [*room, *statements]

    def _revert(self, followed: _Followed, label: str, row: list[str], old: list[str]) -> Sequence[str]:
        cells = [index for index, value in enumerate(old) if value]
        if followed.values is None:
            for index in cells:
                self._conflict(label, row, index, DELETED, old[index], None, followed.by)
            return ()
        current, edits = followed.values.split(SEPARATOR), followed.edits or {}
        for index in cells:
            if index in edits and current[index] != old[index]:
                self._conflict(label, current, index, EDITED, old[index], current[index], edits[index])
        cells = self._known(label, current, old, [index for index in cells if self._overwrite or index not in edits])
        wanted = {index: old[index] for index in cells if old[index] != current[index]}
        room: Sequence[str] | None = ()
        if not wanted.keys().isdisjoint(self._target.key):
            room = self._make_room(label, [wanted.get(index, value) for index, value in enumerate(current)])
        if room is None:  # the row keeps its key, whatever older changes did to that
            followed.edits = dict.fromkeys(self._target.key, label) | edits
            wanted = {index: value for index, value in wanted.items() if index not in self._target.key}
        statements = self.undo(UPDATE, label, current, [wanted.get(index, BLANK) for index in range(len(old))])
        if statements:
            self._place(followed, [wanted.get(index, value) for index, value in enumerate(current)])
        return [*(room or ()), *statements]

    def _make_room(self, label: str, row: Literals) -> Sequence[str] | None:
        """The statements that free a row's key, or None if another row keeps it."""
        if (other := self._now.get(self._identity(row))) is None or other.values is None:
            return ()
        self._conflict(label, row, None, TAKEN, later=other.by)
        if not self._overwrite:
            return None
        statement = self._statements.delete(other.values.split(SEPARATOR))
        self._place(other, None)
        return [statement]

    def _known(self, label: str, row: Literals, values: Literals, cells: Sequence[int]) -> list[int]:
        for index in cells:
            if values[index] == UNKNOWN:
                self._not_known(label, row, index)
        return [index for index in cells if values[index] != UNKNOWN]

    def _findable(self, label: str, row: Literals) -> bool:
        for index in self._identifying:
            if row[index] in (BLANK, UNKNOWN):
                self._not_known(label, row, index)
                return False
        return True

    def _not_known(self, label: str, row: Literals, index: int) -> None:
        column = self._target.columns[index]
        cause, remedy = f"for some rows the log does not show the value that {column.name} had", _OLD_VALUES
        if column.mask:
            cause = f"{column.name} is masked, so the store does not have its values"
            remedy = "Capture that part of the log into another store, with no mask, and undo from there."
        self._scope.lacks(self._target.version.name, cause, remedy)
        self._conflict(label, row, index, MASKED if column.mask else NOT_KNOWN)

    def _conflict(
        self,
        label: str,
        row: Literals,
        index: int | None,
        reason: str,
        undo_to: str | None = None,
        current: str | None = None,
        later: str | None = None,
    ) -> None:
        columns = self._target.columns
        key = ", ".join([f"{columns[i].name} = {row[i] or UNKNOWN}" for i in self._identifying])
        left_out = not (self._overwrite and reason in (EDITED, TAKEN))
        column = None if index is None else columns[index].name
        if reason == EDITED and index is not None and columns[index].native.refreshed:
            reason = REFRESHED
        if left_out and (index is None or index in self._target.key):
            self.keys_kept += 1
        key, undo_to, current = key[:_LONGEST_SHOWN], _shortened(undo_to), _shortened(current)
        self._report(Conflict(self._target.version.name, key, column, reason, undo_to, current, left_out, label, later))


def _shortened(literal: str | None) -> str | None:
    return f"{literal[:_LONGEST_SHOWN]}…" if literal and len(literal) > _LONGEST_SHOWN else literal
