"""Names, literals and the frame of a script, for PostgreSQL and the databases that speak its SQL."""

from collections.abc import Iterator

from cdckit.model.schema import Column
from cdckit.outputs.undo.dialect import Columns, Dialect, Touched, is_number, needs_escapes, quoted_text
from cdckit.query import quoting
from cdckit.query.cells import Cell

_OPENING = "SET client_encoding = 'UTF8';\nBEGIN;\n"
_NO_EQUALITY = {"json", "jsonpath", "xml", "point", "polygon", "path", "box", "circle"}  # the last three compare sizes
# The log has what a cascade did, and the script undoes it row by row, so the foreign key must not act again.
_SUSPEND_KEYS = """\
DECLARE
  key record; found_orphans bigint; orphans bigint := 0;
BEGIN
  IF EXISTS (SELECT FROM pg_constraint WHERE contype = 'f'
      AND (confdeltype NOT IN ('a', 'r') OR confupdtype NOT IN ('a', 'r')) AND ({acting})) THEN
    SET LOCAL session_replication_role = replica;
  END IF;
"""
_RESUME = "DECLARE\n  key record; found_orphans bigint; orphans bigint := 0;\nBEGIN\n"
_COUNT_ORPHANS = """\
  FOR key IN
    SELECT conrelid::regclass AS child, confrelid::regclass AS parent,
      string_agg(format('c.%I IS NOT NULL', c.attname), ' AND ') AS filled,
      string_agg(format('p.%I = c.%I', p.attname, c.attname), ' AND ') AS matching
    FROM pg_constraint, unnest(conkey, confkey) AS pair(child, parent), pg_attribute c, pg_attribute p
    WHERE contype = 'f' AND current_setting('session_replication_role') = 'replica' AND conparentid = 0
      AND (c.attrelid, c.attnum, p.attrelid, p.attnum) = (conrelid, pair.child, confrelid, pair.parent)
      AND ({affected})
    GROUP BY pg_constraint.oid, conrelid, confrelid
  LOOP
    EXECUTE format('SELECT count(*) FROM %s c WHERE %s AND NOT EXISTS (SELECT FROM %s p WHERE %s)',
      key.child, key.filled, key.parent, key.matching) INTO found_orphans;
    orphans := orphans + found_orphans;
  END LOOP;
"""
_REMEMBER = "  PERFORM set_config('cdckit.orphans', orphans::text, true);\n"
_COMPARE = """\
  IF orphans > current_setting('cdckit.orphans')::bigint THEN
    RAISE 'undo rolled back: it would leave rows without their parent';
  END IF;
"""


class Postgres(Dialect):
    insert_option = " OVERRIDING SYSTEM VALUE"
    row_address = "tableoid, ctid"

    def name(self, text: str) -> str:
        return quoting.name(text)

    def literal(self, cell: Cell, column: Column, logged: Column) -> str:
        """A quoted literal takes the type of the column that it meets, whichever that is."""
        plain = (is_number(column) and column.native.type != "money") or column.type == "BOOLEAN"
        typed = f"{cell.value}::VARCHAR" if plain else _text_sql(_spelled(cell.value, column.type))
        return f"coalesce({_text_sql(f'decode({cell.verbatim})')}, {typed})" if cell.verbatim else typed

    def holds(self, column: Column) -> tuple[str, str]:
        if column.native.type == "record":  # whose literal gets its type only this way
            return f"{self.name(column.name)} IS NOT DISTINCT FROM coalesce(", f", {self.name(column.name)})"
        cast = {"JSON": "::jsonb", "JSON[]": "::jsonb[]"}.get(column.type, "")  # json has no equality
        if column.native.type in _NO_EQUALITY and column.type.startswith("VARCHAR"):
            cast = "::text" + column.type.removeprefix("VARCHAR")
        return f"{self.name(column.name)}{cast} IS NOT DISTINCT FROM ", ""

    def one_row(self, table: str, condition: str, keyed: bool) -> str:
        if keyed:
            return f"WHERE {condition}"
        return f"WHERE ({self.row_address}) = (SELECT {self.row_address} FROM {table} WHERE {condition} LIMIT 1)"

    def checked(self, statement: str, number: int) -> str:
        """The cast fails unless there was one row, and the error quotes the text."""
        failure = f"'undo rolled back: statement {number} did not find its row'"
        outcome = f"(CASE count(*) WHEN 1 THEN '{number}' ELSE {failure} END)::int8"
        return f"WITH undone AS ({statement} RETURNING 1) SELECT {outcome} AS undone FROM undone;\n"

    def frame(self, touched: Touched, check_foreign_keys: bool) -> tuple[str, str]:
        acting = "\n        OR ".join(self._among("confrelid", "confkey", touched.gaining, touched.losing)) or "false"
        own = self._among("conrelid", "conkey", touched.gaining)
        affected = "\n        OR ".join([*own, *self._among("confrelid", "confkey", touched.losing)]) or "false"
        count, suspend = _COUNT_ORPHANS.format(affected=affected), _SUSPEND_KEYS.format(acting=acting)
        if not check_foreign_keys:
            return _OPENING + _block(suspend), "COMMIT;\n"
        return _OPENING + _block(suspend + count + _REMEMBER), _block(_RESUME + count + _COMPARE) + "COMMIT;\n"

    def _among(self, table: str, numbers: str, *groups: Columns) -> Iterator[str]:
        for path, names in (entry for columns in groups for entry in columns.items()):
            chosen = f"attrelid = {table} AND attname IN ({', '.join(map(_text, sorted(names)))})"
            overlap = f"{numbers} && ARRAY(SELECT attnum FROM pg_attribute WHERE {chosen})"
            yield f"{table} = {_text(self.table(path))}::regclass AND {overlap}"


class Yugabyte(Postgres):
    row_address = "tableoid, ybctid"


class Cockroach(Postgres):
    """Its foreign keys cannot be suspended, and stay in force."""

    insert_option = ""
    delete_warning = "Foreign keys stay in force: ON DELETE actions reach any children that a deleted row gained since."

    def one_row(self, table: str, condition: str, keyed: bool) -> str:
        return f"WHERE {condition} LIMIT 1"

    def frame(self, touched: Touched, check_foreign_keys: bool) -> tuple[str, str]:
        return _OPENING, "COMMIT;\n"


def _spelled(value: str, type: str, depth: int = 0) -> str:
    """DuckDB SQL for a value as PostgreSQL reads it."""
    if type.endswith("[]"):
        item = f"_item{depth}"
        element = _spelled(item, type[:-2], depth + 1)
        if not type.endswith("[][]"):
            element = rf"""'"' || replace(replace({element}, '\', '\\'), '"', '\"') || '"'"""
        elements = f"list_transform({value}, lambda {item}: coalesce({element}, 'NULL'))"
        return f"'{{' || array_to_string({elements}, ',') || '}}'"
    if type == "BLOB":
        return rf"'\x' || hex({value})"
    if type in ("DATE", "TIMESTAMP", "TIMESTAMPTZ"):
        return rf"regexp_replace({value}::VARCHAR, ' \(BC\)(.*)', '\1 BC')"
    return f"{quoting.shown(value, type)}::VARCHAR"


def _text_sql(text: str) -> str:
    """An E'' string reads the same whatever standard_conforming_strings is."""
    escaped = rf"replace({text}, '\', '\\')"
    for code in (0, 9, 10, 13, 27, 31):
        escaped = rf"replace({escaped}, chr({code}), '\x{code:02x}')"
    return f"CASE WHEN {needs_escapes(text)} THEN 'E' || {quoted_text(escaped)} ELSE {quoted_text(text)} END"


def _text(text: str) -> str:
    """For use inside a block, which a dollar sign could end."""
    escaped = text.replace("\\", "\\\\").replace("$", r"\x24")
    return "E" * (escaped != text) + "'" + escaped.replace("'", "''") + "'"


def _block(body: str) -> str:
    return f"DO $$\n{body}END $$;\n"
