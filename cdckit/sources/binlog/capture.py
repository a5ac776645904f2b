"""Capture binlog files into a store."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from cdckit.model.errors import BadInput
from cdckit.model.points import OFFSET_BITS
from cdckit.model.progress import Advance
from cdckit.model.summary import Summary, some_of
from cdckit.model.timeline import SUCCESSOR_STEP, Notation, Source
from cdckit.sources.binlog.events import Damage
from cdckit.sources.binlog.logs import Log, LogCopy, damaged, identify
from cdckit.sources.binlog.reader import Reader
from cdckit.sources.binlog.recorder import COMMIT_EVERY, KIND, Recorder, saved_state
from cdckit.sources.binlog.scan import Scanner
from cdckit.sources.binlog.sink import WORKERS, Sink
from cdckit.sources.binlog.snapshots import Dump, refuse_foreign, store_dump, stored_at
from cdckit.sources.binlog.state import State
from cdckit.sources.dump.reader import is_dump
from cdckit.sources.files import InputFile
from cdckit.sources.mysql.definitions import Session
from cdckit.sources.options import Options
from cdckit.store.segments import Segment
from cdckit.store.writer import Writer

__all__ = ["KIND", "capture"]


def capture(writer: Writer, files: Sequence[InputFile], options: Options, summary: Summary, advance: Advance) -> None:
    servers: dict[str, list[LogCopy]] = defaultdict(list)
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
        recorder = Recorder(writer, *_source_of_dump(writer, dump, options.name), session, options, summary)
        sources.add(_add_dump(recorder, dump, advance))
    for source in sorted(sources):
        summary.note_doubts(writer.catalog.contents().sources[source])


def _sequences(logs: list[LogCopy]) -> list[list[LogCopy]]:
    """Two servers may share an id and a file name. Their files differ in content, and lie in different folders."""
    logs = sorted(logs, key=lambda log: (log.number, log.shift, len(log.head)))
    clashing = any(
        one.number == other.number and not other.shift and one.fingerprint(size) != other.fingerprint(size)
        for one, other in zip(logs, logs[1:], strict=False)  # noqa: RUF007
        for size in [min(len(one.head), len(other.head))]
    )
    folders: dict[object, list[LogCopy]] = defaultdict(list)
    for log in logs:
        folders[log.file.path.parent if clashing else None].append(log)
    if clashing and len(folders) == 1:
        problem = "it holds two different logs with the same number. Put each server's files in a folder of their own."
        raise BadInput(problem, logs[0].file.path.parent)
    return [sequence for folder in folders.values() for sequence in (_sequences(folder) if clashing else [folder])]


def _capture_until_damage(
    writer: Writer, logs: list[LogCopy], options: Options, summary: Summary, advance: Advance
) -> int:
    """A damaged file stops the capture, but the files before it are kept."""
    session = Session(mariadb=logs[0].format.mariadb, version=logs[0].format.version)
    try:
        recorder = Recorder(writer, *_source_of_logs(writer, logs, options.name), session, options, summary)
        return _add_logs(recorder, logs, advance)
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
            yield source, saved_state(writer.catalog, source)
    if name and any(source.name == name for source in sources.values()):
        raise BadInput(f"this is not the log that the store has as {name!r}. Capture it under another name.", file.path)
    yield (
        Source(max(sources, default=0) + 1, KIND, name, f"a dump at {log_name}", Notation.FILE_OFFSET, log_name),
        State(),
    )


def _source_of_logs(writer: Writer, logs: list[LogCopy], name: str | None) -> tuple[Source, State]:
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
    return not known.matches(log)


def _add_dump(recorder: Recorder, dump: Dump, advance: Advance) -> int:
    ledger, writer = recorder.ledger, recorder.writer
    _refuse_after_failover(ledger.source, dump.position.number, dump.file)
    refuse_foreign(dump, writer, writer.segments(ledger.source.id))
    if stored := [str(name) for name in stored_at(ledger, dump.commit) if ledger.selection.takes(str(name))]:
        recorder.summary.notes.append(
            f"The store already has {some_of(stored)} as of the position of {dump.file.path}, and keeps that. "
            "To replace it, run FLUSH BINARY LOGS and dump again."
        )
    recorder.commit(list(store_dump(dump, ledger, writer, recorder.options.selection, advance)))
    return recorder.conclude()


def _add_logs(recorder: Recorder, logs: list[LogCopy], advance: Advance) -> int:
    _refuse_after_failover(recorder.ledger.source, logs[-1].number, logs[-1].file)
    workers, scanner = ThreadPoolExecutor(WORKERS, "cdckit"), Scanner()
    sink = Sink(recorder.ledger, recorder.writer, workers, scanner.prefixes)
    reader = Reader(recorder.ledger, scanner, sink)
    uncommitted, log, written = 0, logs[0], list[Segment]()
    try:
        for log in logs:
            if unfinished := reader.read(log, advance):
                recorder.summary.notes.append(
                    f"{log.place} ends in an unfinished transaction. "
                    f"Its last {unfinished:,} bytes are left for the next capture."
                )
            uncommitted += log.file.size
            if log is logs[-1] or (uncommitted >= COMMIT_EVERY and reader.between_transactions):
                reader.waiting.save()
                uncommitted, written = 0, written + sink.finish()
                if log is logs[-1] or not recorder.writer.awaits_table(recorder.ledger.describe):
                    recorder.commit(written)
                    written = []
    except Damage as damage:
        number = log.number if damage.commit is None else damage.commit >> OFFSET_BITS
        raise damaged(next(log.file for log in logs[::-1] if log.number == number), damage) from damage
    finally:
        workers.shutdown(cancel_futures=True)
    return recorder.conclude()


def _refuse_after_failover(source: Source, number: int, file: InputFile) -> None:
    """From there on the store has the same transactions under another server's positions."""
    if source.successors and number >= (last := source.successors[0].first - SUCCESSOR_STEP):
        problem = (
            f"the store went on from {source.log_name}.{last:06d} in another log, so only earlier files can join it."
        )
        raise BadInput(f"{problem} Capture the server by its URL, or this file into another store.", file.path)
