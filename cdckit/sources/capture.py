"""Recognise the files that a user gives, and hand them to their reader."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from cdckit.model.errors import BadInput, BadQuery
from cdckit.model.summary import Summary, some_of
from cdckit.sources.binlog import capture as binlog
from cdckit.sources.binlog.logs import is_mysql_input, is_text_output
from cdckit.sources.feeds import capture as feeds
from cdckit.sources.feeds.inputs import is_feed
from cdckit.sources.files import InputFile, Location, find_files
from cdckit.sources.live.session import Session
from cdckit.sources.options import Options
from cdckit.sources.progress import progress
from cdckit.store.writer import Writer

_FORMATS = (binlog.KIND, *feeds.FORMATS)
_SIDE_FILES = (".index", ".idx", ".state")  # the server keeps these beside its logs
_FEED, _CAPTURED, _OTHER = "feed", "captured", "other"


class NothingFound(BadInput):
    pass


def capture(session: Session, locations: Sequence[Location]) -> None:
    with tempfile.TemporaryDirectory(prefix="cdckit-") as scratch:
        capture_files(session.writer, find_files(locations, Path(scratch)), session.options, session.summary)


def capture_files(
    writer: Writer, found: list[InputFile], options: Options, summary: Summary, feed: feeds.FeedCapture | None = None
) -> None:
    """A caller that comes again and again keeps one `feed`, which remembers."""
    if options.format not in (None, *_FORMATS):
        raise BadQuery(f"{options.format!r} is not a format. Give one of {', '.join(_FORMATS)}, or leave it out.")
    feed = feed or feeds.FeedCapture(writer, options)
    files: dict[str, list[InputFile]] = {kind: [] for kind in (binlog.KIND, _FEED, _CAPTURED, _OTHER)}
    for file in found:
        if file.path.suffix not in _SIDE_FILES:
            files[_CAPTURED if feed.librarian.is_done(file) else _kind(file, options)].append(file)
    log_folders = {file.path.parent for file in files[binlog.KIND]}
    for stray in [file for file in files[_FEED] if not file.named and file.path.parent in log_folders]:
        files[_FEED].remove(stray)  # backup tools leave JSON of their own beside binlogs
        files[_OTHER].append(stray)
    new = [*files[binlog.KIND], *files[_FEED]]
    if not new and not files[_CAPTURED]:
        place = found[0].path.parent if len(found) > 1 else found[0].path if found else None
        raise NothingFound("no binlog, changefeed or Debezium events were found. Give their files or folder.", place)
    size = sum(file.size for file in new)
    summary.files, summary.size = summary.files + len(new), summary.size + size
    with progress(size) as advance:
        if files[binlog.KIND]:
            binlog.capture(writer, files[binlog.KIND], options, summary, advance)
        if files[_FEED] or files[_CAPTURED]:
            feed.read(files[_FEED], summary, advance)
    if count := len(files[_CAPTURED]):
        summary.notes.append(f"{count:,} file{' was' if count == 1 else 's were'} captured before, and not read again.")
    others = [file.path.name for file in files[_OTHER] if file.path.suffix != ".sql"]
    if others:
        summary.notes.append(f"Passed over, as not part of a log or a feed: {some_of(others)}.")


def _kind(file: InputFile, options: Options) -> str:
    if options.format != binlog.KIND and is_feed(file, options) and (file.size or not is_mysql_input(file)):
        return _FEED
    if options.format in feeds.FORMATS:
        return _FEED if file.named else _OTHER
    if is_mysql_input(file) or (file.named and (options.format or is_text_output(file))):
        return binlog.KIND
    if file.named:
        problem = "this is not a binlog, a changefeed or Debezium events: it has neither their opening bytes nor JSON"
        raise BadInput(f"{problem} in UTF-8. If it is one of them, say which with format (--format).", file.label, 0)
    return _OTHER
