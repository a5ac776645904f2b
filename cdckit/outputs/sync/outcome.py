"""What a sync did, or would do."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cdckit.model.grid import Grid, Shown


class SyncedTable(NamedTuple):
    table: str
    target_table: str
    action: str  # "create", "rebuild", "reload", "merge" or "none"
    rows: int | None  # that were staged; None in a dry run
    reason: str
    position: str | None


@dataclass(repr=False)
class Synced(Shown):
    target: str
    dry_run: bool
    tables: dict[str, SyncedTable] = field(default_factory=dict)
    statements: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0

    @property
    def sql(self) -> str:
        return "".join(f"{statement};\n" for statement in self.statements)

    def grid(self) -> Grid:
        rows = [["" if cell is None else cell for cell in table] for table in self.tables.values()]
        title = f"Dry run for {self.target}" if self.dry_run else f"Synced {self.target} in {self.seconds:.1f} s"
        return Grid(SyncedTable._fields if rows else [], rows, title, self.notes)
