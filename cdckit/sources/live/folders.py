"""Follow files and folders: capture whichever files are new or have grown."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cdckit.model.errors import BadInput, BadQuery
from cdckit.sources.capture import NothingFound, capture_files
from cdckit.sources.feeds.capture import FeedCapture
from cdckit.sources.files import STDIN, InputFile, Location, find_files
from cdckit.sources.live.session import FOLLOWING, Session
from cdckit.store.urls import is_url, shown

_POLL_SECONDS = 0.25
_URL_POLL_SECONDS = 2  # each listing is paid for
_SETTLE_SECONDS = 5  # a file that cannot be read is given this long to show that it is still being written

_Stamps = dict[str, tuple[int, int]]


def follow(session: Session, locations: Sequence[Location]) -> None:
    if STDIN in map(str, locations):
        raise BadQuery("Standard input cannot be followed. Write it to a file and follow that, or give a server's URL.")
    for location in locations:
        if is_url(location):  # an object store has no empty folders, so a misspelt one looks the same
            if not _look([location])[0]:
                session.announce(f"{shown(location)} holds no files yet.")
        elif not Path(location).expanduser().is_dir():
            find_files(location, Path(os.devnull))  # refuses a misspelt name
    session.connected()
    seen: _Stamps = {}
    failure = ""  # since the last commit
    feed = FeedCapture(session.writer, session.options, live=True)
    while not session.stopping:
        files, stamps = _look(locations)
        if changed := [file for file in files if seen.get(file.identity) != file.stamp]:
            try:
                with suppress(NothingFound):
                    capture_files(session.writer, changed, session.options, session.summary, feed)
            except BadInput as error:
                session.wait(_SETTLE_SECONDS)
                now, place = _look(locations)[1], str(error.file)
                blamed = [file for file in changed if place.partition(", line ")[0] == file.label] or changed
                again = ", line " in place and str(error) == failure  # more lines will not mend that one
                if not session.stopping and (again or all(now.get(file.identity) == file.stamp for file in blamed)):
                    raise
                failure, session.status = str(error), "waiting for a file to be whole"
                continue
            failure = ""
            session.committed()
        seen, session.status = stamps, FOLLOWING
        session.wait(_URL_POLL_SECONDS if any(map(is_url, locations)) else _POLL_SECONDS)


def _look(locations: Sequence[Location]) -> tuple[list[InputFile], _Stamps]:
    """A folder may be empty for now, and a server may purge a file at any moment."""
    files, stamps = [], {}
    for location in locations:
        with suppress(BadInput):
            for file in find_files(location, Path(os.devnull)):
                with suppress(FileNotFoundError):
                    stamps[file.identity] = file.stamp
                    files.append(file)
    return files, stamps
