"""The notebook explorer, and each of its views alone. They are thin: every figure comes from a public read."""

from cdckit.widgets.diff import Diff
from cdckit.widgets.explorer import Explorer
from cdckit.widgets.families import Families
from cdckit.widgets.operations import Operations
from cdckit.widgets.row_history import RowHistory
from cdckit.widgets.time_travel import TimeTravel

__all__ = ["Diff", "Explorer", "Families", "Operations", "RowHistory", "TimeTravel"]
