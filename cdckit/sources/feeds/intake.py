"""What the live transports of feeds share: bytes become records, and each commit is reported to the session."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import msgspec
import pyarrow as pa

from cdckit.model.buffers import offsets_of
from cdckit.model.errors import BadQuery
from cdckit.model.jit import Ints
from cdckit.model.summary import Summary
from cdckit.sources.feeds.capture import FORMATS, FeedCapture
from cdckit.sources.feeds.inputs import Job
from cdckit.sources.feeds.nodes import Malformed
from cdckit.sources.live.session import Session
from cdckit.sources.progress import noting_compilation

_State = TypeVar("_State")


class Intake:
    def __init__(self, session: Session, transport: str) -> None:
        if session.options.format not in (None, *FORMATS):
            raise BadQuery(f"{transport}:// carries a feed. Give one of {', '.join(FORMATS)} as format, or none.")
        self._session, self._bookmark = session, f"{transport} {session.options.name!r}"
        self._capture = FeedCapture(session.writer, session.options, live=True)

    def saved(self, kind: type[_State]) -> _State:
        """The transport's state as of its last commit."""
        saved = self._session.writer.catalog.bookmarks(self._bookmark)
        return msgspec.json.decode(saved.get("", b"{}"), type=kind)

    def arrivals(self, sizes: Ints) -> Ints:
        """A number for each record, with room after it for those of the messages that it holds."""
        places = offsets_of(sizes + 1)
        return places[:-1] + self._capture.librarian.allot(int(places[-1]))

    def commit(self, jobs: Iterable[Job], blame: Callable[[Malformed], Exception], state: object) -> None:
        """`state` commits with the data, as it is once the jobs are done."""

        def bookmarks() -> Mapping[str, bytes]:
            return {self._bookmark: msgspec.json.encode(state)}

        if not self._session.follow:  # each commit's notes outdate those before
            self._session.summary.notes.clear()
        with noting_compilation():
            self._capture.run(jobs, self._session.summary, blame, bookmarks)

    def settle(self) -> None:
        self._capture.settle(Summary())

    def keep(self, state: object) -> None:
        self._session.writer.commit_together([], {self._bookmark: msgspec.json.encode(state)})


def as_texts(values: Sequence[bytes | None]) -> pa.Array:
    return pa.array(values, pa.large_binary())
