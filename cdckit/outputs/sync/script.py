"""Turn a plan into files to stage and statements to run.

Snowflake commits at any DDL, so all DDL comes first, and is harmless by itself. Rows and the watermark then change in
one transaction.
"""

import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from cdckit.outputs.sync.erased import Purge
from cdckit.outputs.sync.layout import IS_DELETED, Field, Layout, Role
from cdckit.outputs.sync.ledger import Entry, Ledger, comment_for
from cdckit.outputs.sync.planner import Action, Plan
from cdckit.outputs.sync.rows import GONE
from cdckit.outputs.sync.target import Staging, Target

Write = Callable[[str], tuple[list[Path], int | None]]  # runs SQL on the store; gives the files and their rows


class Script:
    def __init__(self, target: Target, ledger: Ledger, name: str, plan: Plan, write: Write, purge: Purge) -> None:
        self._target, self._ledger, self._name, self._plan, self._write_files = target, ledger, name, plan, write
        self._table, self._layout = target.table(name), plan.mark.layout
        self._slots, self._purge = self._layout.slots, purge
        self._stagings: list[Staging] = []
        self.rows: int | None = 0  # that were staged
        self.guard: str | None = None  # the statement that must change exactly one row
        body = [*self._without_erased(), *self._body(ledger.entry(name))]
        self.statements = [
            *ledger.leftovers(name),
            *(statement for staging in self._stagings for statement in staging.before),
            *body,
            *(statement for staging in self._stagings for statement in staging.after),
        ]

    def _without_erased(self) -> list[str]:
        """It comes before the reload, which puts back any new row that has such a key."""
        if not (self._purge.keys and (layout := self._purge.layout)):
            return []
        keys, _ = self._stage(self._purge.keys, {slot: field.type for field, slot in layout.slots.items()})
        same = " AND ".join(
            f"t.{self._target.column(field.name)} IS NOT DISTINCT FROM {self._target.loaded(f's.{slot}', field.type)}"
            for field, slot in layout.slots.items()
        )
        return [f"DELETE FROM {self._table} AS t USING {keys} AS s WHERE {same}"]

    def _body(self, entry: Entry | None) -> list[str]:
        plan, target = self._plan, self._target
        if plan.action == Action.NONE:
            return []
        rows = ""
        if plan.rows:
            rows, self.rows = self._stage(plan.rows, self._types(self._layout.fields) | {GONE: "BOOLEAN"})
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

    def _types(self, fields: Iterable[Field]) -> dict[str, str]:
        return {self._slots[field]: field.type for field in fields if field.role != Role.DELETED}

    def _stage(self, sql: str, types: Mapping[str, str]) -> tuple[str, int | None]:
        values = ", ".join(f"{self._target.staged(slot, type)} AS {slot}" for slot, type in types.items())
        files, count = self._write_files(f"SELECT {values} FROM ({sql})")
        staging = self._target.staging(self._ledger.staging_name(self._name, uuid.uuid4().hex), files, types)
        self._stagings.append(staging)
        return staging.relation, count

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
        constants, _ = self._stage(self._plan.constants, self._types(fields))
        return [f"UPDATE {self._table} SET {values} FROM {constants} AS s"]

    def _write(self, rows: str) -> list[str]:
        columns = {field: self._target.column(field.name) for field in self._layout.fields}
        insert = f"INSERT INTO {self._table} ({', '.join(columns.values())}) {self._select(rows)}"
        same = self._same_key({field: f"t.{column}" for field, column in columns.items()})
        replaced = [f"DELETE FROM {self._table} AS t USING {rows} AS s WHERE {same}"] if same else []
        if self._plan.action == Action.MERGE:
            return [*replaced, insert]
        if replaced and self._layout.has(Role.DELETED) and not self._purge.everything:
            flag = self._target.column(IS_DELETED)
            blank = ", ".join(
                f"{column} = NULL" for field, column in columns.items() if field.name in self._purge.blank
            )
            replaced += [f"UPDATE {self._table} SET {blank}"] if blank else []
            return [*replaced, f"UPDATE {self._table} SET {flag} = TRUE WHERE NOT {flag}", insert]
        return [f"DELETE FROM {self._table}", insert]

    def _carried_over(self, rows: str, old: Layout) -> str:
        """With logical deletes, a rebuilt table keeps the rows that the store no longer knows of."""
        if self._purge.everything or not (
            old.has(Role.DELETED) and self._layout.has(Role.DELETED) and self._layout.key
        ):
            return ""
        present = self._ledger.present(self._name, old.fields)
        types = {field.name: field.type for field in present if field.name not in self._purge.blank}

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
            wanted = f"LEFT JOIN {rows} AS s ON {self._same_key(values)} WHERE s.{GONE} IS NULL"
        else:  # the old rows have no value for the new key, so only those already deleted can be told apart
            wanted = f"WHERE t.{self._target.column(IS_DELETED)}"
        return f" UNION ALL SELECT {', '.join(values.values())} FROM {self._table} AS t {wanted}"
