"""What a capture saves in order to resume, and the source's timeline, which is made from it."""

from dataclasses import replace

from msgspec import Struct

from cdckit.model.schema import Version
from cdckit.model.selection import Selection
from cdckit.model.timeline import NEVER, STEPS, Doubt, Reversal, SchemaChange, Source, Span
from cdckit.sources.postgres.catalog import Table

KIND = "postgres"

_UNVOUCHED = "the server has it altered or locked, and the log does not tell since when"


class Tracked(Struct):
    """A table that is captured, or once was."""

    id: int
    table: Table
    versions: list[Version] = []
    doubts: list[Doubt] = []
    reversals: list[Reversal] = []
    textual: frozenset[str] = frozenset()  # the columns that have had a value which their type cannot hold
    last_number: int = 0  # the highest column number that it has had
    captured: bool = True
    told: int = 0  # the seq of the last queue row or snapshot that described it
    vouched: int = 0  # the seq before which nothing can have happened to it unseen
    whole_since: int | None = None  # the log has each later change with the row that it replaced
    streaming: bool = True  # the server is known to send its changes
    rewriting: bool = False  # the statement that rewrites it has not yet ended
    resent: int = 0  # YugabyteDB: the rows that have come since a rewrite,
    awaited: int | None = None  # and how many will

    @property
    def version(self) -> Version:
        return self.versions[-1]

    @property
    def exists(self) -> bool:
        return self.version.end == NEVER

    @property
    def in_doubt(self) -> bool:
        return any(doubt.end == NEVER for doubt in self.doubts)

    @property
    def needs_snapshot(self) -> bool:
        return self.captured and self.streaming and self.in_doubt


class State(Struct):
    slot: str
    address: str  # without the user
    selection: Selection = Selection()
    position: int = 0  # every transaction that ends by this LSN is in the store
    last_commit: tuple[int, int] = (0, 0)  # the position and time of the last of them
    triggered: bool = True  # the triggers were all in place at the last look
    spans: list[Span] = []
    tables: dict[int, Tracked] = {}  # by oid
    gone: list[Tracked] = []
    schema_changes: list[SchemaChange] = []

    def describe(self, source: Source, *, unwatched: bool) -> Source:
        """If the stream does not tell of all DDL, a table is known only as far as the catalog has vouched for it."""
        tables = [*self.gone, *self.tables.values()]
        unvouched = [
            Doubt(each.id, each.vouched, NEVER, _UNVOUCHED, "The next capture settles it.")
            for each in self.tables.values()
            if unwatched and each.captured and each.vouched // STEPS <= self.position
            if not any(doubt.start <= each.vouched and doubt.end == NEVER for doubt in each.doubts)
        ]
        return replace(
            source,
            spans=tuple(self.spans),
            versions=tuple(version for each in tables for version in each.versions),
            doubts=(*(doubt for each in tables for doubt in each.doubts), *unvouched),
            reversals=tuple(reversal for each in tables for reversal in each.reversals),
            schema_changes=tuple(self.schema_changes),
        )
