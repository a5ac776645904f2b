"""Capture binlog files into a store."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec

from cdckit.model.errors import BadInput
from cdckit.model.points import OFFSET_BITS
from cdckit.model.progress import Advance
from cdckit.model.summary import Summary, some_of
from cdckit.model.timeline import Notation, Source
from cdckit.sources.binlog.decode import relabel
from cdckit.sources.binlog.events import Damage
from cdckit.sources.binlog.ledger import Ledger, read_note
from cdckit.sources.binlog.logs import Log, damaged, identify
from cdckit.sources.binlog.reader import Reader
from cdckit.sources.binlog.scan import Scanner
from cdckit.sources.binlog.sink import WORKERS, Sink
from cdckit.sources.binlog.snapshots import Dump, refuse_foreign, store_dump
from cdckit.sources.binlog.state import State
from cdckit.sources.dump.reader import is_dump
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


def capture(writer: Writer, files: Sequence[InputFile], options: Options, summary: Summary, advance: Advance) -> None:
    servers: dict[str, list[Log]] = defaultdict(list)
    dumps = [Dump.of(file) for file in files if is_dump(file)]
    for file in (file for file in files if not is_dump(file)):
        if log := identify(file):
            servers[log.identity].append(log)
        else:
            summary.notes.append(f"{file.path} holds no whole event yet. The next capture will read it.")
    sources = set()
    for logs in servers.values():
        for sequence in _sequences(logs):
            sources.add(_capture_until_damage(writer, sequence, options, summary, advance))
    for dump in dumps:
        session = Session(mariadb=dump.position.mariadb)
        sources.add(
            _Capture(writer, *_source_of_dump(writer, dump, options.name), session, options, summary).add_dump(
                dump, advance
            )
        )
    for source in sorted(sources):
        summary.note_doubts(writer.catalog.contents().sources[source])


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


def _capture_until_damage(writer: Writer, logs: list[Log], options: Options, summary: Summary, advance: Advance) -> int:
    """A damaged file stops the capture, but the files before it are kept."""
    session = Session(mariadb=logs[0].format.mariadb, version=logs[0].format.version)
    try:
        return _Capture(writer, *_source_of_logs(writer, logs, options.name), session, options, summary).add_logs(
            logs, advance
        )
    except BadInput as error:
        paths = [log.file.path for log in logs]
        if error.file in paths[1:]:
            _capture_until_damage(writer, logs[: paths.index(error.file)], options, summary, lambda size: None)
        raise


def _candidates(writer: Writer, log_name: str, name: str | None, file: InputFile) -> Iterator[tuple[Source, State]]:
    """The sources that an input may belong to. The last is a new one."""
    sources = writer.catalog.contents().sources
    for source in sources.values():
        if (source.name, source.kind, source.log_name) == (name, KIND, log_name):
            yield source, msgspec.json.decode(writer.catalog.state(source.id), type=State)
    if name and any(source.name == name for source in sources.values()):
        raise BadInput(f"this is not the log that the store has as {name!r}. Capture it under another name.", file.path)
    yield (
        Source(max(sources, default=0) + 1, KIND, name, f"a dump at {log_name}", Notation.FILE_OFFSET, log_name),
        State(),
    )


def _source_of_logs(writer: Writer, logs: list[Log], name: str | None) -> tuple[Source, State]:
    return next(
        (source if state.files else replace(source, identity=logs[0].identity), state)
        for source, state in _candidates(writer, logs[0].name, name, logs[0].file)
        if (name or not state.files or source.identity == logs[0].identity)
        and not any(_contradicts(log, state) for log in logs)
    )


def _source_of_dump(writer: Writer, dump: Dump, name: str | None) -> tuple[Source, State]:
    sources = writer.catalog.contents().sources.values()
    if sum((source.name, source.log_name) == (name, dump.position.log_name) for source in sources) > 1:
        problem = "the store has several servers whose logs have that name, and a dump does not say which it is of."
        raise BadInput(f"{problem} Capture that server's logs and the dump under one name.", dump.file.path)
    return next(_candidates(writer, dump.position.log_name, name, dump.file))


def _contradicts(log: Log, state: State) -> bool:
    known = state.files.get(log.number)
    if known is None:
        # After RESET MASTER the numbers start again. A replica's header times may lag, so only sure ones count.
        later = (f for number, f in state.files.items() if number > log.number and (state.exact_clock or f.at_startup))
        return log.number == 1 and any(file.reached < log.format.time * 1_000_000 for file in later)
    if log.shift or not 0 < known.fingerprint_length <= len(log.file.head):
        return known.opened != log.format.time * 1_000_000
    return known.fingerprint != log.fingerprint(known.fingerprint_length)


class _Capture:
    """One source's share of a capture."""

    def __init__(
        self, writer: Writer, source: Source, state: State, server: Session, options: Options, summary: Summary
    ) -> None:
        self._writer, self._options, self._summary = writer, options, summary
        self._segments = writer.segments(source.id)
        self._ledger = Ledger(source, state, self._segments, options.selection)
        schema = options.schema
        tables = read_schema(schema.text, schema.origin, server, state.facts.learn) if schema else []
        self._given = [GivenTable(name, definition, schema.at if schema else None) for name, definition in tables]
        state.facts.given = list(dict.fromkeys([*self._given, *state.facts.given]))

    def add_dump(self, dump: Dump, advance: Advance) -> int:
        refuse_foreign(dump, self._writer, self._segments)
        self._commit(list(store_dump(dump, self._ledger, self._writer, self._options.selection, advance)))
        return self._conclude()

    def add_logs(self, logs: list[Log], advance: Advance) -> int:
        workers, scanner = ThreadPoolExecutor(WORKERS, "cdckit"), Scanner()
        sink = Sink(self._ledger, self._writer, workers, scanner.prefixes)
        reader = Reader(self._ledger, scanner, sink, advance)
        uncommitted, log = 0, logs[0]
        try:
            for log in logs:
                if unfinished := reader.read(log):
                    self._summary.notes.append(
                        f"{log.file.path} ends in an unfinished transaction. "
                        f"Its last {unfinished:,} bytes are left for the next capture."
                    )
                uncommitted += log.file.size
                if log is logs[-1] or (uncommitted >= _COMMIT_EVERY and reader.between_transactions):
                    reader.waiting.save()
                    self._commit(sink.finish())
                    uncommitted = 0
        except Damage as damage:
            number = log.number if damage.commit is None else damage.commit >> OFFSET_BITS
            raise damaged(next(log.file for log in logs[::-1] if log.number == number), damage) from damage
        finally:
            workers.shutdown(cancel_futures=True)
        return self._conclude()

    def _commit(self, added: list[Segment]) -> None:
        ledger = self._ledger
        self._segments = self._segments + added
        for seq, name in ((snapshot.seq, ledger.full_name(snapshot.name)) for snapshot in ledger.state.facts.snapshots):
            for segment in [each for each in self._segments if each.table == name and each.first < seq <= each.last]:
                self._segments = [each for each in self._segments if each is not segment] + self._writer.split(
                    segment, seq
                )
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

    def _conclude(self) -> int:
        """Say what the user can do better, and return the source's id."""
        history, notes = self._ledger.history, self._summary.notes
        described = self._writer.catalog.contents().sources[self._ledger.source.id]
        if unnamed := sorted(history.unnamed.intersection(version.name for version in described.versions)):
            notes.append(
                f"The log does not name the columns of {some_of(unnamed)}, so they are col_1, col_2, ..., and "
                f"signs, text and ENUM labels may be raw. {GIVE_SCHEMA}, or capture the binlog with the CREATE TABLE."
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
        return described.id
