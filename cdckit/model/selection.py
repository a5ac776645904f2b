"""Which tables a capture takes."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

Patterns = str | Iterable[str] | None


@dataclass(frozen=True, slots=True)
class Selection:
    """Names or globs. One with no dot also matches a table of that name in any database. Exclude wins."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @classmethod
    def of(cls, include: Patterns, exclude: Patterns) -> "Selection":
        return cls(_listed(include), _listed(exclude))

    def takes(self, table: str) -> bool:
        return (not self.include or _matches(table, self.include)) and not (
            self.exclude and _matches(table, self.exclude)
        )

    def unmatched(self, tables: Iterable[str]) -> list[str]:
        """The patterns that name none of these tables, which are probably misspelt."""
        tables = list(tables)
        return [p for p in (*self.include, *self.exclude) if not any(_matches(table, (p,)) for table in tables)]


def _listed(patterns: Patterns) -> tuple[str, ...]:
    given = patterns.split(",") if isinstance(patterns, str) else patterns or ()
    return tuple(sorted({pattern.strip() for pattern in given} - {""}))


def _matches(table: str, patterns: tuple[str, ...]) -> bool:
    spellings = (table, table.partition(".")[2], table.split(".", 2)[-1])
    return any(name == pattern or fnmatchcase(name, pattern) for name in spellings for pattern in patterns)
