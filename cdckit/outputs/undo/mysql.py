"""Names, literals and the frame of a script, for MySQL and MariaDB."""

import json
import re
import struct
from collections.abc import Callable, Iterator
from decimal import Decimal

from cdckit.model.schema import Column
from cdckit.outputs.undo.dialect import Columns, Dialect, Touched, is_number, needs_escapes, quoted, quoted_text
from cdckit.outputs.undo.statements import Lenient
from cdckit.query import quoting
from cdckit.query.cells import Cell

_MOMENTS = ("DATE", "TIMESTAMP", "TIMESTAMPTZ")
_LISTS = ("enum", "set")
_UTF8 = ("utf8mb4", "utf8mb3", "utf8")
_HEX_TEXT = "_utf8mb4 X'"
_FRAGILE_NUMBER = re.compile(r"\.\d*0\b|\.0{6}|[\d.]{16}|\de")

_OPENING = """\
SET NAMES utf8mb4;
SET @cdckit_mode = @@sql_mode, @cdckit_zone = @@time_zone, @cdckit_keys = @@foreign_key_checks,
  @cdckit_auto = @@autocommit, @missed = NULL, @orphans = 0, @orphans_before = 0;
-- Cascades are undone row by row, so foreign keys must not act a second time.
SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES', time_zone = '+00:00',
  foreign_key_checks = 0, autocommit = 0;
START TRANSACTION;
"""
# The count is built from the server's own catalog, which also has the keys that the log never showed.
_COUNT_ORPHANS = """\
SET group_concat_max_len = 1048576;
SELECT CONCAT('SELECT 0', IFNULL(GROUP_CONCAT(part SEPARATOR ''), ''), ' INTO @orphans') INTO @cdckit_count FROM (
  SELECT CONCAT(' + (SELECT COUNT(*) FROM ', {child}, ' c WHERE ',
    GROUP_CONCAT('c.', {column}, ' IS NOT NULL' SEPARATOR ' AND '), ' AND NOT EXISTS (SELECT 1 FROM ',
    {parent}, ' p WHERE ',
    GROUP_CONCAT('p.', {parent_column}, ' = c.', {column} SEPARATOR ' AND '), '))') AS part
  FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL
  GROUP BY table_schema, table_name, constraint_name, referenced_table_schema, referenced_table_name
  HAVING MAX({affected})
) AS foreign_keys;
PREPARE cdckit_count FROM @cdckit_count;
EXECUTE cdckit_count;
SET @orphans_before = @orphans, @orphans = NULL;
"""
# The choice is the server's, so it holds even in a client that carries on after an error.
_CLOSING = """\
SET @cdckit_failure = IF(@missed IS NOT NULL, CONCAT('undo rolled back: statement ', @missed, ' did not find its row'),
  IF(@orphans <= @orphans_before, NULL, 'undo rolled back: it would leave rows without their parent'));
SET @cdckit_end = IF(@cdckit_failure IS NULL, 'COMMIT', 'ROLLBACK');
PREPARE cdckit_end FROM @cdckit_end;
EXECUTE cdckit_end;
SET sql_mode = @cdckit_mode, time_zone = @cdckit_zone, foreign_key_checks = @cdckit_keys, autocommit = @cdckit_auto;
-- A script cannot SIGNAL on a condition. This raises an error with the reason in it.
SET sql_mode = IFNULL(@cdckit_failure, @cdckit_mode);
"""


class MySQL(Dialect):
    def name(self, text: str) -> str:
        return "`" + text.replace("`", "``") + "`"

    def literal(self, cell: Cell, column: Column, logged: Column) -> str:
        typed = _typed(cell.value, column)
        if not cell.verbatim:
            return typed
        if logged.type in _MOMENTS:
            odd = quoted_text(f"coalesce(nullif(decode({cell.verbatim}), ''), '0000-00-00')")
        elif logged.native.type in _LISTS:
            odd = f"decode({cell.verbatim})"
        else:
            introducer = f"_{logged.native.charset} " * bool(re.fullmatch(r"\w+", logged.native.charset or ""))
            odd = _hex(cell.verbatim, f"{introducer}X'")
        return f"CASE WHEN {cell.verbatim} IS NULL THEN {typed} ELSE {odd} END"

    def holds(self, column: Column) -> tuple[str, str]:
        name, native = self.name(column.name), column.native
        if column.type == "JSON":  # through text, where a date in a document is the string that the log shows
            return f"CAST(CAST({name} AS CHAR) AS JSON) <=> CAST(CAST(", " AS CHAR) AS JSON)"
        if column.type == "FLOAT[]" or native.type == "geometry":
            return f"HEX({name}) <=> HEX(", ")"
        if column.type != "VARCHAR" or native.type in ("decimal", "uuid", "inet4", "inet6", *_LISTS):
            return f"{name} <=> ", ""
        # As bytes, since a collation takes 'a' for 'A '.
        if native.charset in _UTF8:
            return f"CAST({name} AS BINARY) <=> ", ""
        return f"CAST(CONVERT({name} USING utf8mb4) AS BINARY) <=> CONVERT(", " USING utf8mb4)"

    def stored(self, column: Column) -> Callable[[str], str] | None:
        return {"JSON": _document, "FLOAT[]": _vector}.get(column.type)

    def pins(self, column: Column) -> bool:
        return column.type in _MOMENTS[1:] and column.native.refreshed is not False

    def refuses(self, column: Column) -> tuple[str, ...]:
        """Strict mode refuses the mark that a lax session leaves in an ENUM for a wrong value."""
        return ("''", "0") if column.native.type == "enum" else ()

    def one_row(self, table: str, condition: str, keyed: bool) -> str:
        return f"WHERE {condition} LIMIT 1"

    def checked(self, statement: str, number: int) -> str:
        whole = f" AND @@warning_count <= {statement.warnings}" if isinstance(statement, Lenient) else ""
        return f"{statement}; SET @missed = IFNULL(@missed, IF(ROW_COUNT() = 1{whole}, NULL, {number}));\n"

    def frame(self, touched: Touched, check_foreign_keys: bool) -> tuple[str, str]:
        affected = [*_among("", touched.gaining), *_among("referenced_", touched.losing)]
        if not (check_foreign_keys and affected):
            return _OPENING, _CLOSING
        count = _COUNT_ORPHANS.format(
            child=_named("table_schema", "table_name"),
            parent=_named("referenced_table_schema", "referenced_table_name"),
            column=_named("column_name"),
            parent_column=_named("referenced_column_name"),
            affected="\n    OR ".join(affected),
        )
        return _OPENING + count, "EXECUTE cdckit_count;\n" + _CLOSING


def _typed(value: str, column: Column) -> str:
    text = f"{value}::VARCHAR"
    if is_number(column):
        return text
    if column.native.type == "decimal":
        return f"CASE WHEN regexp_full_match({text}, '-?[0-9.]+') THEN {text} ELSE {_text_sql(text)} END"
    match column.type:
        case "BOOLEAN":
            return f"{value}::INTEGER::VARCHAR"
        case "FLOAT" | "DOUBLE":  # with no exponent it would be a decimal
            digits = f"{value}::DOUBLE::VARCHAR"
            return f"CASE WHEN contains({digits}, 'e') THEN {digits} ELSE {digits} || 'e0' END"
        case "BLOB":
            return _hex(value, "X'")
        case "TIMESTAMPTZ":
            return quoted(f"make_timestamp(epoch_us({value}))::VARCHAR")
        case "DATE" | "TIME" | "TIMESTAMP" | "INTERVAL":
            return quoted(f"{quoting.shown(value, column.type)}::VARCHAR")
    return _text_sql(text)


def _hex(value: str, opening: str) -> str:
    return f"{quoting.text(opening)} || hex({value}) || ''''"


def _text_sql(text: str) -> str:
    """What a backslash means depends on the SQL mode and on the client's character set. Hex has one meaning."""
    return f"CASE WHEN {needs_escapes(text)} THEN {_hex(text, _HEX_TEXT)} ELSE {quoted_text(text)} END"


def _text(text: str) -> str:
    plain = text.isprintable() and "\\" not in text
    return "'" + text.replace("'", "''") + "'" if plain else f"{_HEX_TEXT}{text.encode().hex()}'"


def _unquoted(literal: str) -> str:
    if literal.startswith(_HEX_TEXT):
        return bytes.fromhex(literal[len(_HEX_TEXT) : -1]).decode()
    return literal[1:-1].replace("''", "'")


def _vector(literal: str) -> str:
    if literal == "NULL":
        return literal
    numbers = json.loads(_unquoted(literal))
    return f"X'{struct.pack(f'<{len(numbers)}f', *numbers).hex()}'"


class _Number(str):
    """A JSON number with a point or an exponent, as it was printed."""


def _document(literal: str) -> str:
    """The server parses every JSON fraction as a double, and not always the nearest. These are put in one by one."""
    if literal == "NULL" or not _FRAGILE_NUMBER.search(text := _unquoted(literal)):
        return literal
    exact = ", ".join(f"{_text(path)}, {n}" for path, n in _fragile(json.loads(text, parse_float=_Number), "$"))
    return f"JSON_REPLACE({literal}, {exact})" if exact else literal


def _fragile(node: object, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, dict):
        for key, child in node.items():
            if key:  # MySQL 5.7 has no path for an empty one
                yield from _fragile(child, f"{path}.{json.dumps(key, ensure_ascii=False)}")
    elif isinstance(node, list):
        for index, child in enumerate(node):
            yield from _fragile(child, f"{path}[{index}]")
    elif isinstance(node, _Number):
        if "e" in node.lower() or Decimal(node).as_tuple() != Decimal(repr(float(node))).as_tuple():
            yield path, node  # in SQL, a double with an exponent and a decimal without
        elif len(node) > 15:
            yield path, f"{node}e0"


def _named(*columns: str) -> str:
    """SQL for CONCAT's arguments that quote the names in these columns of the catalog."""
    return ", '.', ".join(f"'`', REPLACE({column}, '`', '``'), '`'" for column in columns)


def _among(prefix: str, columns: Columns) -> Iterator[str]:
    for path, names in columns.items():
        schema = _text(path[-2]) if len(path) > 1 else "DATABASE()"
        table = f"{prefix}table_schema = {schema} AND {prefix}table_name = {_text(path[-1])}"
        yield f"{table} AND {prefix}column_name IN ({', '.join(map(_text, sorted(names)))})"
