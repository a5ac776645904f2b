"""Write a report in the format that its name asks for."""

from pathlib import Path

from cdckit.model.errors import BadQuery
from cdckit.model.points import Point
from cdckit.outputs.export.values import select_list
from cdckit.outputs.replacing import Location, absolute, replacing
from cdckit.outputs.report.findings import Findings
from cdckit.query.engine import reporting_failures
from cdckit.query.view import View


def report(view: View, path: Location, since: Point | None, until: Point | None) -> Path:
    ending, target = Path(path).suffix.lower(), absolute(path)
    if ending not in (".html", ".htm", ".xlsx"):
        raise BadQuery(f"The name {target.name} does not tell a report's format. End it in .html or .xlsx.")
    findings = Findings(view, since, until)
    with replacing(target) as draft, reporting_failures():
        if ending == ".xlsx":
            from cdckit.outputs.export.workbook import workbook  # each format loads only its own libraries

            with workbook(draft) as book:
                for title, relation in findings.sheets():
                    book.add(title, relation.project(select_list(relation, _to_the_second)))
        else:
            from cdckit.outputs.report.page import page

            draft.write_text(page(findings), "utf-8")
    return target


def _to_the_second(value: str, kind: str) -> str:
    """As on the page. With microseconds, a time would be text in a workbook."""
    return f"date_trunc('second', {value})" if kind.startswith("timestamp") else value
