"""Turn a plan into files to stage and statements to run.

Snowflake commits at any DDL, so all DDL comes first, and is harmless by itself. Rows and the watermark then change in
one transaction.
"""

import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from cdckit.outputs.sync.layout import Field, Layout, Role
from cdckit.outputs.sync.ledger import Entry, Ledger, comment_for
from cdckit.outputs.sync.planner import Action, Plan
from cdckit.outputs.sync.rows import GONE
from cdckit.outputs.sync.target import Staging, Target


class Script:
    def __init__(self, target: Target, ledger: Ledger, name: str, plan: Plan, folder: Path) -> None:
        self._target, self._ledger, self._name, self._plan, self._folder = target, ledger, name, plan, folder
        self._table, self._layout = target.table(name), plan.mark.layout
        self._slots = self._layout.slots
        self._stagings: list[Staging] = []
        self.files: dict[Path, str] = {}  # folders to fill, each with its SQL on the store; the rows come first
        self.guard: str | None = None  # the statement that must change exactly one row
        body = self._body(ledger.entry(name))
        self.statements = [
            *ledger.leftovers(name),
            *(statement for staging in self._stagings for statement in staging.before),
            *body,
            *(statement for staging in self._stagings for statement in staging.after),
        ]

    def _body(self, entry: Entry | None) -> list[str]:
        plan, target = self._plan, self._target
        if plan.action == Action.NONE:
            return []
        rows = plan.rows and self._stage(plan.rows, self._layout.fields, {GONE: "BOOLEAN"})
        if entry is None or plan.action == Action.REBUILD:
            token = uuid.uuid4().hex
            query = self._select(rows) + (self._carried_over(rows, entry.mark.layout) if entry else "")
            created = target.create(self._name, query, comment_for(token), replace=entry is not None)
            return [self._ledger.insert(self._name, token, plan), *created, *self._ledger.forget(self._name)]
        self.guard = self._ledger.advance(entry, plan)
        added = [
            f"ALTER TABLE {self._table} ADD COLUMN {target.column(field.name)} {target.column_type(field.type)}"
            for field in plan.added
        ]
        return [*added, "BEGIN", self.guard, *self._fill(), *(self._write(rows) if rows else ()), "COMMIT"]

    def _stage(self, sql: str, fields: Iterable[Field], more: Mapping[str, str]) -> str:
        token = uuid.uuid4().hex
        types = {self._slots[field]: field.type for field in fields if field.role != Role.DELETED} | dict(more)
        values = ", ".join(f"{self._target.staged(slot, type)} AS {slot}" for slot, type in types.items())
        self.files[self._folder / token] = f"SELECT {values} FROM ({sql})"
        staging = self._target.staging(self._ledger.staging_name(self._name, token), self._folder / token, types)
        self._stagings.append(staging)
        return staging.relation

    def _staged(self, field: Field) -> str:
        return f"s.{GONE}" if field.role == Role.DELETED else self._target.loaded(f"s.{self._slots[field]}", field.type)

    def _select(self, rows: str) -> str:
        values = ", ".join(f"{self._staged(f)} AS {self._target.column(f.name)}" for f in self._layout.fields)
        return f"SELECT {values} FROM {rows} AS s" + ("" if self._layout.has(Role.DELETED) else f" WHERE NOT s.{GONE}")

    def _same_key(self, values: Mapping[Field, str]) -> str:
        return " AND ".join(f"{values[f]} IS NOT DISTINCT FROM {self._staged(f)}" for f in self._layout.key_fields)

    def _fill(self) -> list[str]:
        if not (fields := self._plan.filled):
            return []
        values = ", ".join(f"{self._target.column(field.name)} = {self._staged(field)}" for field in fields)
        return [f"UPDATE {self._table} SET {values} FROM {self._stage(self._plan.constants, fields, {})} AS s"]

    def _write(self, rows: str) -> list[str]:
        columns = {field: self._target.column(field.name) for field in self._layout.fields}
        insert = f"INSERT INTO {self._table} ({', '.join(columns.values())}) {self._select(rows)}"
        same = self._same_key({field: f"t.{column}" for field, column in columns.items()})
        replaced = [f"DELETE FROM {self._table} AS t USING {rows} AS s WHERE {same}"] if same else []
        if self._plan.action == Action.MERGE:
            return [*replaced, insert]
        if flags := [column for field, column in columns.items() if field.role == Role.DELETED and same]:
            return [*replaced, f"UPDATE {self._table} SET {flags[0]} = TRUE WHERE NOT {flags[0]}", insert]
        return [f"DELETE FROM {self._table}", insert]

    def _carried_over(self, rows: str, old: Layout) -> str:
        """With logical deletes, a rebuilt table keeps the rows that the store no longer knows of."""
        if not (old.has(Role.DELETED) and self._layout.has(Role.DELETED) and self._layout.key):
            return ""
        types = {field.name: field.type for field in self._ledger.present(self._name, old.fields)}

        def kept(field: Field) -> str:
            column, type = f"t.{self._target.column(field.name)}", self._target.column_type(field.type)
            if field.role == Role.DELETED:
                return "TRUE"
            if field.name in types and self._target.column_type(types[field.name]) == type:
                return column
            if field.name in types and not (field.type == "JSON" or field.type.endswith("[]")):
                return f"TRY_CAST(CAST({column} AS VARCHAR) AS {type})"  # Snowflake tries only from text
            return f"CAST(NULL AS {type})"

        values = {field: kept(field) for field in self._layout.fields}
        if set(self._layout.key) <= types.keys():
            wanted = f"NOT EXISTS (SELECT 1 FROM {rows} AS s WHERE {self._same_key(values)})"
        else:  # the old rows have no value for the new key, so only those already deleted can be told apart
            wanted = next(f"t.{self._target.column(f.name)}" for f in old.fields if f.role == Role.DELETED)
        return f" UNION ALL SELECT {', '.join(values.values())} FROM {self._table} AS t WHERE {wanted}"
