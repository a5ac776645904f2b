"""What a capture did."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from cdckit.model.grid import Grid, Shown
from cdckit.model.points import show_position, show_time
from cdckit.model.timeline import NEVER, Source

_MOST_TABLES = 20
_UNDECIDED = "write"  # a feed's message that only the rows before it make an insert, an update or a delete
_SHOWN_OPS = ("insert", "update", "delete")


class Counted(Protocol):
    @property
    def table(self) -> str: ...
    @property
    def ops(self) -> Mapping[str, int]: ...


@dataclass(repr=False)
class Summary(Shown):
    files: int = 0
    size: int = 0  # of the files, in bytes
    seconds: float = 0
    tables: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # new changes by operation
    notes: list[str] = field(default_factory=list)
    origin: str = ""  # a server, or what is followed

    @property
    def changes(self) -> int:
        return sum(ops.total() for ops in self.tables.values())

    def add(self, segments: Iterable[Counted]) -> None:
        for segment in segments:
            for op, count in segment.ops.items():
                self.tables[segment.table][_UNDECIDED if op in ("upsert", "clear") else op] += count

    def note_doubts(self, source: Source) -> None:
        if source.spans and source.reached:
            end = show_position(source, source.spans[-1].end)
            self.notes.append(f"The store reaches {show_time(source.reached)} ({end}).")
        names = {version.table_id: version.name for version in source.versions if version.end == NEVER}
        causes = defaultdict(set)
        for doubt in source.doubts:
            if doubt.end == NEVER and doubt.table_id in names:
                causes[doubt.cause].add(names[doubt.table_id])
        self.notes += (f"Incomplete history for {some_of(tables)}: {cause}." for cause, tables in causes.items())

    def grid(self) -> Grid:
        busiest = sorted(self.tables, key=lambda table: (-self.tables[table].total(), table))
        ops = [*_SHOWN_OPS, *sorted({op for counts in self.tables.values() for op in counts} - set(_SHOWN_OPS))]
        rows = [[table, *(self.tables[table][op] for op in ops)] for table in busiest[:_MOST_TABLES]]
        more = [f"... and {len(busiest) - len(rows):,} more tables."] if len(busiest) > len(rows) else []
        origin = self.origin or f"{counted(self.files, 'file')} ({self.size / 1e6:,.1f} MB)"
        title = f"Captured {counted(self.changes, 'new change')} from {origin} in {self.seconds:.1f} s"
        return Grid(["table", *ops] if rows else [], rows, title, [*more, *self.notes])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some_of(names: Iterable[str], most: int = 3) -> str:
    listed = sorted(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")
