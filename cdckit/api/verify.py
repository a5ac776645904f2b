"""Compare a store with the server that it came from."""

import shutil
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from cdckit.api.pairing import Pairing
from cdckit.model.checkup import Check, Checkup, Status
from cdckit.model.errors import BadQuery, IncompleteHistory, UnknownTable
from cdckit.model.grid import Grid
from cdckit.model.schema import Column
from cdckit.model.selection import Selection
from cdckit.model.summary import counted, some_of
from cdckit.query.as_of import exists, rows_at
from cdckit.query.comparison import CHANGED, NO_DIFFERENCES, Copy, compare
from cdckit.query.result import Result
from cdckit.query.view import View
from cdckit.sources.live.comparing import ServerTable
from cdckit.store.catalog import Catalog

_ROUNDS = 3  # a table may be awaiting a new snapshot just when it is read
_SHOWN_ROWS = 20
_DIFFERENCES = ".differences"
_UNLOGGED = "It was changed in a way that the log does not show, as with logging off. Capture a new dump of it."
_MOVED_ON = "The server may have moved on. Capture the rest of its changes, and verify while it is quiet."
_UNTYPED = "Its events name no types, so dates and decimals may be raw. Capture again with schema (--schema)."
_UNSEEN = "If it is there, grant the account SELECT on it. If it was dropped, the store has not seen that."


@dataclass(frozen=True, repr=False)
class Comparison(Checkup):
    """One check per table, and the rows that differ: table, difference, key, in_store, on_server."""

    differences: Result

    def grid(self) -> Grid:
        grid, rows = super().grid(), self.differences.grid(_SHOWN_ROWS)
        return replace(grid, notes=[*grid.notes, *(rows.text().splitlines() if rows.rows else ())])


def verify_against(catalog: Catalog, url: str, name: str | None, selection: Selection) -> Comparison:
    pairing, folder = Pairing(catalog, url, name), Path(tempfile.mkdtemp(prefix="cdckit-verify-"))
    try:
        checks = _check_tables(pairing, lambda table: pairing.covers(table) and selection.takes(table), folder)
    except BaseException:
        shutil.rmtree(folder)
        raise
    view, files = pairing.view(), [str(file) for file in folder.glob(f"*{_DIFFERENCES}")]
    weakref.finalize(view, shutil.rmtree, folder, ignore_errors=True)
    sql = f"FROM {view.read(*files)}" if files else NO_DIFFERENCES
    differences = Result(view, sql, order=["table", "key"])
    return Comparison(f"{catalog.folder.name} against {pairing.address}", checks, differences)


def _check_tables(pairing: Pairing, wanted: Callable[[str], bool], folder: Path) -> list[Check]:
    checks: dict[str, Check] = {}
    for attempt in range(_ROUNDS):
        copies = pairing.copy_tables(wanted, folder)
        view, doubted = pairing.view(), set()
        if not attempt:
            checks |= _only_in_store(pairing, view, [table for table, _ in copies], wanted)
        for table, copy in copies:
            name = pairing.prefix + table.name
            try:
                checks[name] = _check(pairing, view, table, copy)
            except IncompleteHistory as doubt:
                checks[name] = Check(name, Status.FAILED, f"it cannot be rebuilt: {doubt.cause}", doubt.remedy)
                doubted.add(table.name)
            copy.file.unlink()
        if not (doubted and pairing.await_snapshots(doubted)):
            break
        wanted = doubted.__contains__
    if not checks:
        problem = f"{pairing.address} has no table that the store has and that is included"
        raise BadQuery(f"Nothing was compared: {problem}. Check the URL's database, include and exclude.")
    return [checks[name] for name in sorted(checks)]


def _check(pairing: Pairing, view: View, table: ServerTable, copy: Copy) -> Check:
    name = pairing.prefix + table.name
    absent = Check(name, Status.FAILED, "it is on the server, and not in the store", "Capture, and verify again.")
    if name not in view.named:
        return absent
    source = view.source_of(name)
    cut, exact = pairing.cut(view, source, table)
    try:
        version, rows = rows_at(view, name, None, cut, partial=False, unsent=False)
    except UnknownTable:
        return absent
    place = f"at {table.position}" if exact else f"at the store's end, with the server at {table.position}"
    fix = _UNLOGGED if exact else _MOVED_ON
    masked = {column.name for column in version.columns if column.mask}
    if odd := masked.union(column.name for column in version.visible).symmetric_difference(copy.names):
        return Check(name, Status.FAILED, f"only one side has the column {some_of(odd)}, {place}", fix)
    output = copy.file.with_suffix(_DIFFERENCES)
    columns = [column for column in version.visible if column.id in version.key or not _hash_may_differ(column)]
    if unsent := [column.name for column in columns if not column.native.sent]:
        columns = [column for column in columns if column.native.sent]
        place += f", leaving out the generated {some_of(unsent)}"
    copy = copy.as_stored(version, view.contents.settings.rules)
    counts = compare(view, version, rows, copy, columns, output, retyped=source.assumed)
    if left_out := masked.difference(column.name for column in columns):
        place += f", leaving out the masked {some_of(left_out)}"
    size = counted(copy.rows, "row")
    if not counts:
        return Check(name, Status.OK, f"{size}, equal {place}")
    if source.assumed and CHANGED in counts and any(column.native.guessed for column in columns):
        fix = _UNTYPED
    differing = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
    return Check(name, Status.FAILED, f"{differing} against the server's {size}, {place}", fix)


def _hash_may_differ(column: Column) -> bool:
    """The store hashes a JSON patch in place of its document, and a zero date as it was written."""
    return bool(column.mask) and column.native.type in ("json", "date", "datetime", "timestamp")


def _only_in_store(
    pairing: Pairing, view: View, read: list[ServerTable], wanted: Callable[[str], bool]
) -> dict[str, Check]:
    """The tables that the store has all the while that the server was read, and that the server did not list."""
    stored, checks = pairing.stored(view), {}
    ends: list[ServerTable | None] = [read[0], read[-1]] if read else [None]
    within = {name for name in stored if name.startswith(f"{pairing.address.path}.")} or stored
    for name in (pairing.prefix + name for name in within - {table.name for table in read} if wanted(name)):
        cuts = [pairing.cut(view, view.source_of(name), table)[0] for table in ends]
        if all(exists(view, name, cut.seq) for cut in cuts):
            checks[name] = Check(name, Status.FAILED, "it is in the store, and the server does not show it", _UNSEEN)
    return checks
