"""Altair charts of the analyses. Each function takes results, as `Result`s or Arrow tables, and runs no widget.

Text is drawn in `currentColor` on no background, so a chart suits the page that it is on, light or dark.
"""

from cdckit.charts.families import co_change_matrix, family_heat_map, family_timeline, layout_costs
from cdckit.charts.operations import BRUSH, Mark, marks_of, operations_timeline
from cdckit.charts.style import OP_COLORS, Chart

__all__ = [
    "BRUSH",
    "OP_COLORS",
    "Chart",
    "Mark",
    "co_change_matrix",
    "family_heat_map",
    "family_timeline",
    "layout_costs",
    "marks_of",
    "operations_timeline",
]
