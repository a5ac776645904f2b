"""A read described once, so that the data on screen and the Python shown for it cannot differ."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cdckit.query import quoting
from cdckit.query.result import Result

if TYPE_CHECKING:
    from cdckit.api import Store

_COMPARISON = re.compile(r"(<=|>=|!=|<>|<|>|=)\s*(.*)", re.DOTALL)
_NUMBER, _BYTES = re.compile(r"-?[0-9]+(\.[0-9]+)?"), re.compile(r"0x([0-9a-fA-F]{2})*")
_DEFAULTS = {"partial": False, "top": 20}  # the others are None


@dataclass(frozen=True)
class Read:
    """A method of a table, and a filter and an order to put on its result."""

    table: str
    method: str
    arguments: dict[str, Any] = field(default_factory=dict)  # in the method's order, with none skipped
    where: tuple[str, ...] = ()
    order: str = ""

    def run(self, store: "Store") -> Result:
        if self.where or self.order:
            return store.sql(self._query(), **self._options())
        result: Result = getattr(store.table(self.table), self.method)(**self.arguments)
        return result

    @property
    def code(self) -> str:
        if self.where or self.order:
            return f"store.sql({', '.join([_source(self._query()), *_keywords(self._options())])})"
        return f"store.table({_source(self.table)}).{self.method}({', '.join(_keywords(self.arguments))})"

    def _options(self) -> dict[str, Any]:
        return self.arguments if self.method == "as_of" else {}

    def _query(self) -> str:
        given = ", ".join(map(_literal, [self.table, *self.arguments.values()]))
        query = f"from {quoting.name(self.table) if self.method == 'as_of' else f'{self.method}({given})'}"
        query += f" where {' and '.join(self.where)}" if self.where else ""
        return query + (f" order by {self.order}" if self.order else "")


def is_numeric(type: str) -> bool:
    return type.endswith(("int", "float", "double", "decimal", "integer", "interval"))


def condition(column: str, typed: str, type: str) -> str:
    """What a filter box means: a comparison, NULL or !NULL, a number to equal, or text that the cell shows."""
    name = quoting.name(column)
    if typed in ("NULL", "!NULL"):
        return f"{name} is {'not ' * (typed != 'NULL')}null"
    if match := _COMPARISON.fullmatch(typed):
        return f"{name} {match[1]} {_operand(match[2], type)}"
    if is_numeric(type):
        return f"{name} = {_operand(typed, type)}"
    shown = f"'0x' || hex({name})" if type == "blob" else f"{name}::text"
    wanted = typed.removesuffix("Z") if type == "timestamp with time zone" else typed
    return f"contains(lower({shown}), {_literal(wanted.lower())})"


def _operand(typed: str, type: str) -> str:
    """A number goes unquoted: as text it would be rounded to the column's type before the comparison."""
    if is_numeric(type) and _NUMBER.fullmatch(typed):
        return typed
    return f"unhex('{typed[2:]}')" if type == "blob" and _BYTES.fullmatch(typed) else _literal(typed)


def _literal(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(_literal(None if part is None else str(part)) for part in value)}]"
    if value is None or isinstance(value, int):
        return "null" if value is None else str(value).lower()
    quoted = quoting.text(str(value))
    return quoted if "\0" in str(value) else quoted[1:-1]


def _source(value: object) -> str:
    """A Python literal, without backslashes where triple quotes can do instead."""
    if isinstance(value, str) and value.isprintable() and "\\" not in value:
        for quote in ('"', '"""', "'''"):
            if quote not in value and not value.endswith(quote[0]):
                return f"{quote}{value}{quote}"
    return repr(value)


def _keywords(arguments: dict[str, Any]) -> list[str]:
    return [f"{name}={_source(value)}" for name, value in arguments.items() if value != _DEFAULTS.get(name)]
