"""Commit what has been read of one source, whether from files or from the server."""

from dataclasses import replace

import msgspec

from cdckit.model.errors import BadInput
from cdckit.model.summary import Summary, some_of
from cdckit.model.timeline import Source
from cdckit.sources.binlog.decode import relabel
from cdckit.sources.binlog.ledger import Ledger, read_note
from cdckit.sources.binlog.state import State
from cdckit.sources.mysql.definitions import Session
from cdckit.sources.mysql.facts import GivenTable
from cdckit.sources.mysql.history import GIVE_SCHEMA
from cdckit.sources.mysql.schema_file import read_schema
from cdckit.sources.options import Options
from cdckit.store.catalog import Catalog
from cdckit.store.segments import Segment
from cdckit.store.writer import Writer

KIND = "binlog"
COMMIT_EVERY = 512 << 20  # bytes of log


def saved_state(catalog: Catalog, source: Source) -> State:
    return msgspec.json.decode(catalog.state(source.id), type=State)


class Recorder:
    def __init__(
        self, writer: Writer, source: Source, state: State, server: Session, options: Options, summary: Summary
    ) -> None:
        self.writer, self.options, self.summary = writer, options, summary
        self.ledger = Ledger(source, state, writer.segments(source.id), options.selection)
        schema = options.schema
        tables = read_schema(schema.text, schema.origin, server, state.facts.learn) if schema else []
        self._given = [GivenTable(name, definition, schema.at if schema else None) for name, definition in tables]
        state.facts.given = list(dict.fromkeys([*self._given, *state.facts.given]))

    def commit(self, added: list[Segment]) -> None:
        ledger = self.ledger
        segments = self.writer.segments(ledger.source.id) + added
        if not ledger.expects(added):
            segments = self._cut_at_snapshots(segments)
            ledger.recount(segments)
            if (relabelled := [self._relabelled(segment) for segment in segments]) != segments:
                ledger.recount(segments := relabelled)
            ledger.settle()
        self.writer.commit(ledger.describe(), msgspec.json.encode(ledger.state), segments)
        self.summary.add(added)

    def _cut_at_snapshots(self, segments: list[Segment]) -> list[Segment]:
        by_table: dict[str, list[Segment]] = {}
        for segment in segments:
            by_table.setdefault(segment.table, []).append(segment)
        for snapshot in self.ledger.state.facts.snapshots:
            name = self.ledger.full_name(snapshot.name)
            by_table[name] = [part for each in by_table.get(name, ()) for part in self.writer.split(each, snapshot.seq)]
        return [segment for parts in by_table.values() for segment in parts]

    def _relabelled(self, segment: Segment) -> Segment:
        """Rewrite the rows that were stored before their columns' names or types were known."""
        if not segment.note:
            return segment
        note, layouts = read_note(segment), self.ledger.state.layouts
        if (layout := self.ledger.layout_number(note.shape, segment.first)) == note.layout:
            return segment
        batch = relabel(self.writer.read(segment), layouts[note.layout], layouts[layout])
        described = msgspec.json.encode(replace(note, layout=layout)).decode()
        return self.writer.write(segment.source, segment.table, batch, described)

    def conclude(self) -> int:
        """Say what the user can do better, and return the source's id."""
        history, notes, schema = self.ledger.history, self.summary.notes, self.options.schema
        described = self.writer.catalog.contents().sources[self.ledger.source.id]
        if unnamed := sorted(history.unnamed.intersection(version.name for version in described.versions)):
            notes.append(
                f"The log does not name the columns of {some_of(unnamed)}, so they are col_1, col_2, ..., and "
                f"signs, text and ENUM labels may be raw. {GIVE_SCHEMA}, or capture the binlog with the CREATE TABLE."
            )
        seen = {str(shape.table) for shape in self.ledger.shapes} | {version.name for version in history.versions}
        seen |= {str(snapshot.name) for snapshot in self.ledger.state.facts.snapshots}
        notes += (f"No table matches {pattern!r}." for pattern in self.options.selection.unmatched(seen))
        if schema and (misfits := sorted({table.name for table in self._given} & history.misfits)):
            raise BadInput(
                f"its definition of {', '.join(str(name).lstrip('.') for name in misfits)} does not match the rows in "
                "the log, so it was not used. The log and the other tables were captured. Give a schema that was "
                "dumped within the time that the log covers.",
                schema.origin,
            )
        return described.id
