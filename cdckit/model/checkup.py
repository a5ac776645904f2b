"""What `doctor` and `verify` found."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from cdckit.model.grid import Grid, Shown

_MOST_PASSED = 40  # more would bury the others


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "FAILED"


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    status: Status
    found: str
    fix: str = ""  # the statement to run, where there is one; shown unless the check passed


@dataclass(frozen=True, repr=False)
class Checkup(Shown):
    """It is true unless a check failed."""

    title: str
    checks: Sequence[Check]

    @property
    def failed(self) -> list[Check]:
        return [check for check in self.checks if check.status == Status.FAILED]

    @property
    def warnings(self) -> list[Check]:
        return [check for check in self.checks if check.status == Status.WARNING]

    @property
    def ok(self) -> bool:
        return not self.failed

    def __bool__(self) -> bool:
        return self.ok

    def grid(self) -> Grid:
        troubled = [*self.failed, *self.warnings]
        passed = len(self.checks) - len(troubled)
        shown = self.checks if passed <= _MOST_PASSED else troubled
        counts = {"failed": len(self.failed), "with a warning": len(self.warnings), "passed": passed}
        verdict = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count) or "nothing to check"
        rows = [[check.name, check.status.value, check.found] for check in shown]
        # A cell is cut short, so what must be read or pasted whole goes below.
        notes = [line for check in troubled for line in (f"{check.name}: {check.found}", *_indented(check.fix))]
        return Grid(["check", "status", "found"] if rows else [], rows, f"{self.title}: {verdict}", notes)


def _indented(text: str) -> list[str]:
    return [f"    {line}" for line in text.splitlines()]
