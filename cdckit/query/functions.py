"""What `sql()` offers as table functions. Each gives SQL, and is also a method and a command of the same name."""

import inspect
from collections.abc import Callable
from typing import Any

from cdckit.model.errors import BadQuery
from cdckit.query.analyses import ANALYSES
from cdckit.query.changes import changes
from cdckit.query.coverage import coverage
from cdckit.query.diff import diff
from cdckit.query.listings import schema_changes, tables
from cdckit.query.row_history import blame, history
from cdckit.query.transactions import transactions
from cdckit.query.versions import versions
from cdckit.query.view import View

_ALL: list[Callable[..., str]] = [
    *ANALYSES,
    blame,
    changes,
    coverage,
    diff,
    history,
    schema_changes,
    tables,
    transactions,
    versions,
]
FUNCTIONS = {function.__name__: function for function in _ALL}


def call(view: View, name: str, given: list[Any], named: dict[str, Any], defaults: dict[str, Any]) -> str:
    """`defaults` apply where the function has such a parameter."""
    signature = inspect.signature(FUNCTIONS[name])
    try:
        arguments = signature.bind(view, *given, **named).arguments
    except TypeError as error:
        raise BadQuery(f"{name}({', '.join(list(signature.parameters)[1:])}): {error}.") from None
    if "table" in arguments:
        arguments["table"] = view.full_name(str(arguments["table"]))
    return FUNCTIONS[name](**{key: value for key, value in defaults.items() if key in signature.parameters} | arguments)
