"""Export one result to a file, or every table to a folder with a manifest."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from cdckit.model.changes import distinct_names
from cdckit.model.errors import BadQuery, Error
from cdckit.model.grid import Grid, Shown
from cdckit.model.points import Point, to_datetime
from cdckit.model.selection import Selection
from cdckit.model.summary import counted
from cdckit.outputs.export.formats import extension, format_of, known_format, write
from cdckit.outputs.replacing import Location, absolute, replacing
from cdckit.query.as_of import TableAt, as_of, exists
from cdckit.query.cuts import cut_at
from cdckit.query.result import Result
from cdckit.query.view import View

MANIFEST = "manifest.json"


@dataclass(frozen=True, repr=False)
class Exported(Shown):
    path: Path
    rows: int

    def __fspath__(self) -> str:
        return str(self.path)

    def grid(self) -> Grid:
        return Grid([], [], f"Wrote {counted(self.rows, 'row')} to {self.path}")


@dataclass(frozen=True, repr=False)
class ExportedTables(Exported):
    manifest: dict[str, Any]

    def grid(self) -> Grid:
        names = ["table", "file", "rows", "position"]
        return Grid(names, [[entry[name] for name in names] for entry in self.manifest["tables"]], super().grid().title)


def export(result: Result, path: Location, format: str | None = None) -> Exported:
    target = absolute(path)
    format = known_format(format) if format else format_of(Path(path))
    if format == "duckdb" and Path(f"{target}.wal").exists():  # DuckDB would replay it into the new file
        raise Error(f"{target} is open in another program, or was not closed. Close it, or give another path.")
    with replacing(target) as draft:
        return Exported(target, write(result.relation, draft, format))


def export_tables(
    view: View, path: Location, at: Point | None, format: str, selection: Selection, partial: bool
) -> ExportedTables:
    """All tables come from one view, so a capture that runs meanwhile cannot put them out of step."""
    target, format = absolute(path), known_format(format)
    _refuse_foreign_files(target)
    tables = _tables_at(view, at, selection, partial)
    # A table may have any name, and a file system may ignore letter case.
    stems = distinct_names([re.sub(r"^\.|[^\w.\- $]", lambda c: _escaped(c[0]), name) for name in tables])
    with replacing(target, folder=True) as draft:
        entries = [
            _write_table(view, name, table, draft / (stem + extension(format)), format)
            for stem, (name, table) in zip(stems, tables.items(), strict=True)
        ]
        manifest = {"point": None if at is None else str(at), "partial": partial, "format": format, "tables": entries}
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=2, ensure_ascii=False) + "\n", "utf-8")
    return ExportedTables(target, sum(entry["rows"] for entry in entries), manifest)


def _escaped(character: str) -> str:
    return quote(character, safe="").replace(".", "%2E")


def _tables_at(view: View, at: Point | None, selection: Selection, partial: bool) -> dict[str, TableAt]:
    if unmatched := selection.unmatched(view.tables):
        raise BadQuery(f"No table matches {', '.join(unmatched)}. tables() lists them.")
    names = [name for name in view.tables if selection.takes(name)]
    sources = {view.source_of(name).id: view.source_of(name) for name in names}
    seqs = {id: cut_at(view, source, at, within_log=not partial).seq for id, source in sources.items()}
    tables = {}
    for name in names:
        if any(exists(view, member, seqs[view.source_of(name).id]) for member in view.members(name)):
            tables[name] = as_of(view, name, at, partial=partial)
    if not tables:
        raise BadQuery("No table exists at that point. coverage() shows when each does.")
    return tables


def _write_table(view: View, name: str, table: TableAt, path: Path, format: str) -> dict[str, Any]:
    relation, time = view.relation(table.sql), to_datetime(table.cut.ts)
    rows = write(relation, path, format)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {
        **{"table": name, "file": path.name, "rows": rows, "bytes": path.stat().st_size, "sha256": digest},
        **{"source": view.source_of(name).label, "position": table.cut.position, "time": time and time.isoformat()},
        **{"key": table.key, "columns": dict(zip(relation.columns, map(str, relation.types), strict=True))},
    }


def _refuse_foreign_files(folder: Path) -> None:
    """The folder is replaced whole, so it may hold only an earlier export."""
    if not folder.is_dir():
        return
    try:
        ours = {MANIFEST, *(entry["file"] for entry in json.loads((folder / MANIFEST).read_bytes())["tables"])}
    except (OSError, ValueError, LookupError, TypeError):
        ours = set()
    if foreign := sorted({file.name for file in folder.iterdir()} - ours):
        raise Error(f"{folder} holds {foreign[0]}, which no export wrote. Give a new or an empty folder.")
