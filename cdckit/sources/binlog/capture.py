"""Capture binlog files into a store."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec

from cdckit.model.errors import BadInput
from cdckit.model.points import OFFSET_BITS
from cdckit.model.summary import Summary, some_of
from cdckit.model.timeline import Notation, Source
from cdckit.sources.binlog.decode import relabel
from cdckit.sources.binlog.events import Damage
from cdckit.sources.binlog.ledger import Ledger, read_note
from cdckit.sources.binlog.logs import Log, damaged, identify
from cdckit.sources.binlog.reader import Reader
from cdckit.sources.binlog.scan import Scanner
from cdckit.sources.binlog.sink import WORKERS, Sink
from cdckit.sources.binlog.state import State
from cdckit.sources.files import InputFile
from cdckit.sources.mysql.definitions import Session
from cdckit.sources.mysql.facts import GivenTable
from cdckit.sources.mysql.history import GIVE_SCHEMA
from cdckit.sources.mysql.schema_file import read_schema
from cdckit.sources.options import Options
from cdckit.store.segments import Segment
from cdckit.store.writer import Writer

KIND = "binlog"

_COMMIT_EVERY = 512 << 20  # bytes of files

Advance = Callable[[int], object]


def capture(writer: Writer, files: Sequence[InputFile], options: Options, summary: Summary, advance: Advance) -> None:
    servers: dict[str, list[Log]] = defaultdict(list)
    for file in files:
        if log := identify(file):
            servers[log.identity].append(log)
        else:
            summary.notes.append(f"{file.path} holds no whole event yet. The next capture will read it.")
    for logs in servers.values():
        for sequence in _sequences(logs):
            _capture_until_damage(writer, sequence, options, summary, advance)


def _sequences(logs: list[Log]) -> list[list[Log]]:
    """Two servers may share an id and a file name. Their files differ in content, and lie in different folders."""
    logs = sorted(logs, key=lambda log: (log.number, log.shift, len(log.file.head)))
    clashing = any(
        one.number == other.number and not other.shift and one.fingerprint(size) != other.fingerprint(size)
        for one, other in zip(logs, logs[1:], strict=False)  # noqa: RUF007
        for size in [min(len(one.file.head), len(other.file.head))]
    )
    folders: dict[object, list[Log]] = defaultdict(list)
    for log in logs:
        folders[log.file.path.parent if clashing else None].append(log)
    if clashing and len(folders) == 1:
        problem = "it holds two different logs with the same number. Put each server's files in a folder of their own."
        raise BadInput(problem, logs[0].file.path.parent)
    return [sequence for folder in folders.values() for sequence in (_sequences(folder) if clashing else [folder])]


def _capture_until_damage(
    writer: Writer, logs: list[Log], options: Options, summary: Summary, advance: Advance
) -> None:
    """A damaged file stops the capture, but the files before it are kept."""
    try:
        _Capture(writer, logs, options, summary).run(advance)
    except BadInput as error:
        paths = [log.file.path for log in logs]
        if error.file in paths[1:]:
            _capture_until_damage(writer, logs[: paths.index(error.file)], options, summary, lambda size: None)
        raise


def _find_source(writer: Writer, logs: list[Log], name: str | None) -> tuple[Source, State]:
    sources = writer.catalog.contents().sources
    for source in sources.values():
        if source.name == name and (name or source.identity == logs[0].identity):
            same_kind = source.kind == KIND and source.log_name == logs[0].name
            state = msgspec.json.decode(writer.catalog.state(source.id), type=State) if same_kind else None
            if state and not any(_contradicts(log, state) for log in logs):
                return source, state
            if name:
                problem = f"this is not the log that the store has as {name!r}. Capture it under another name."
                raise BadInput(problem, logs[0].file.path)
    return Source(
        max(sources, default=0) + 1, KIND, name, logs[0].identity, Notation.FILE_OFFSET, logs[0].name
    ), State()


def _contradicts(log: Log, state: State) -> bool:
    known = state.files.get(log.number)
    if known is None:
        return False
    if log.shift or not 0 < known.fingerprint_length <= len(log.file.head):
        return known.opened != log.format.time * 1_000_000
    return known.fingerprint != log.fingerprint(known.fingerprint_length)


class _Capture:
    """One source's share of a capture."""

    def __init__(self, writer: Writer, logs: list[Log], options: Options, summary: Summary) -> None:
        self._writer, self._logs, self._options, self._summary = writer, logs, options, summary
        source, state = _find_source(writer, logs, options.name)
        self._segments = writer.segments(source.id)
        self._ledger = Ledger(source, state, self._segments, options.selection)
        self._given = self._read_schema()
        state.facts.given = list(dict.fromkeys([*self._given, *state.facts.given]))

    def _read_schema(self) -> list[GivenTable]:
        if (schema := self._options.schema) is None:
            return []
        server = Session(mariadb=self._logs[0].format.mariadb, version=self._logs[0].format.version)
        tables = read_schema(schema.text, schema.origin, server)
        return [GivenTable(name, definition, schema.at) for name, definition in tables]

    def run(self, advance: Advance) -> None:
        workers, scanner = ThreadPoolExecutor(WORKERS, "cdckit"), Scanner()
        sink = Sink(self._ledger, self._writer, workers, scanner.prefixes)
        reader = Reader(self._ledger, scanner, sink, advance)
        uncommitted, log = 0, self._logs[0]
        try:
            for log in self._logs:
                if unfinished := reader.read(log):
                    self._summary.notes.append(
                        f"{log.file.path} ends in an unfinished transaction. "
                        f"Its last {unfinished:,} bytes are left for the next capture."
                    )
                uncommitted += log.file.size
                if log is self._logs[-1] or (uncommitted >= _COMMIT_EVERY and reader.between_transactions):
                    reader.waiting.save()
                    self._commit(sink.finish())
                    uncommitted = 0
        except Damage as damage:
            number = log.number if damage.commit is None else damage.commit >> OFFSET_BITS
            raise damaged(next(log.file for log in self._logs[::-1] if log.number == number), damage) from damage
        finally:
            workers.shutdown(cancel_futures=True)
        self._conclude()

    def _commit(self, added: list[Segment]) -> None:
        ledger = self._ledger
        self._segments = self._segments + added
        ledger.recount(self._segments)
        relabelled = [self._relabelled(segment) for segment in self._segments]
        if relabelled != self._segments:
            ledger.recount(relabelled)
        self._writer.commit(ledger.describe(), msgspec.json.encode(ledger.state), relabelled)
        self._segments = self._writer.segments(ledger.source.id)
        self._summary.add(added)

    def _relabelled(self, segment: Segment) -> Segment:
        """Rewrite the rows that were stored before their columns' names or types were known."""
        if not segment.note:
            return segment
        note, layouts = read_note(segment), self._ledger.state.layouts
        if (layout := self._ledger.layout_number(note.shape, segment.first)) == note.layout:
            return segment
        batch = relabel(self._writer.read(segment), layouts[note.layout], layouts[layout])
        described = msgspec.json.encode(replace(note, layout=layout)).decode()
        return self._writer.write(segment.source, segment.table, batch, described)

    def _conclude(self) -> None:
        history, notes = self._ledger.history, self._summary.notes
        described = self._writer.catalog.contents().sources[self._ledger.source.id]
        self._summary.note_doubts(described)
        if unnamed := sorted(history.unnamed.intersection(version.name for version in described.versions)):
            notes.append(
                f"The log does not name the columns of {some_of(unnamed)}, so they are col_1, col_2, ..., and signs, text and "
                f"ENUM labels may be raw. {GIVE_SCHEMA}, or capture the earlier binlog that has the CREATE TABLE."
            )
        seen = {str(shape.table) for shape in self._ledger.shapes} | {version.name for version in history.versions}
        notes += (f"No table matches {pattern!r}." for pattern in self._options.selection.unmatched(seen))
        if self._options.schema and (misfits := sorted({table.name for table in self._given} & history.misfits)):
            raise BadInput(
                f"its definition of {', '.join(str(name).lstrip('.') for name in misfits)} does not match the rows in "
                "the log, so it was not used. The log and the other tables were captured. Give a schema that was "
                "dumped within the time that the log covers.",
                self._options.schema.origin,
            )
