"""What `expire` or `erase` would remove, or has."""

from dataclasses import dataclass, field

from cdckit.model.grid import Grid, Shown

_MOST_TABLES = 20


@dataclass(repr=False)
class Removal(Shown):
    what: str
    done: bool = False
    tables: dict[str, int] = field(default_factory=dict)  # changes, by table
    statements: int = 0  # SQL texts
    notes: list[str] = field(default_factory=list)
    possible: bool = False  # there is something to remove

    @property
    def changes(self) -> int:
        return sum(self.tables.values())

    def described(self, advice: str = "") -> Grid:
        if not self.possible:
            return Grid([], [], f"There is nothing to remove of {self.what}", self.notes)
        rows = sorted(self.tables.items(), key=lambda row: (-row[1], row[0]))
        more = [f"... and {len(rows) - _MOST_TABLES:,} more tables."] * (len(rows) > _MOST_TABLES)
        amount = f"{self.changes:,} change{'s' * (self.changes != 1)}"
        amount += f" and the values in {self.statements:,} SQL text{'s' * (self.statements != 1)}" * bool(
            self.statements
        )
        title = f"{'Removed' if self.done else 'This would remove'} {self.what}: {amount}"
        notes = [*more, *self.notes, *[advice] * (not self.done)]
        return Grid(["table", "changes"] if rows else [], rows[:_MOST_TABLES], title, list(filter(None, notes)))

    def grid(self) -> Grid:
        return self.described("Nothing has been removed. confirm=True (--confirm) does that, and it cannot be undone.")
