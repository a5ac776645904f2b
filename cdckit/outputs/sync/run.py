"""Carry out a sync, once or at intervals."""

import math
import os
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from cdckit.model.errors import BadQuery, Error, IncompleteHistory, TargetError
from cdckit.model.grid import printable
from cdckit.model.progress import progress_bar
from cdckit.model.summary import some_of
from cdckit.outputs.replacing import absolute
from cdckit.outputs.sync.duckdb_file import SUFFIXES, DuckDBFile
from cdckit.outputs.sync.erased import Purge, purge_of
from cdckit.outputs.sync.layout import IS_DELETED, UNKNOWN, Field, Layout, Role
from cdckit.outputs.sync.ledger import Ledger
from cdckit.outputs.sync.options import Scope, SyncOptions
from cdckit.outputs.sync.outcome import Synced, SyncedTable
from cdckit.outputs.sync.planner import Plan, Planner
from cdckit.outputs.sync.script import Script
from cdckit.outputs.sync.snowflake import URL, Snowflake
from cdckit.outputs.sync.tables import Wanted, refuse_column_clashes, refuse_table_clashes, wanted_tables
from cdckit.outputs.sync.target import Target
from cdckit.query import quoting
from cdckit.query.view import View

_PARQUET = "FORMAT parquet, COMPRESSION snappy, FILE_SIZE_BYTES '200MB'"  # Snowflake loads files side by side


def sync(new_view: Callable[[], View], location: str | os.PathLike[str], scope: Scope, options: SyncOptions) -> Synced:
    def once(options: SyncOptions) -> Synced:
        view, started, notes = new_view(), time.perf_counter(), list[str]()
        if options.shards is not None:
            view.fold(options.shards)
        tables = wanted_tables(view, options, notes)
        with closing(_connect(os.fspath(location), options.dry_run)) as target:
            synced = Synced(target.label, options.dry_run, notes=notes)
            _Round(view, target, scope, options, synced).run(tables)
        synced.seconds = time.perf_counter() - started
        return synced

    if options.interval is not None and not 0 < options.interval < math.inf:
        raise BadQuery(f"The interval is {options.interval}. Give a number of minutes above 0.")
    synced = once(options)
    if options.dry_run:
        print(synced.sql, end="")
    elif options.interval:
        with suppress(KeyboardInterrupt):
            print(synced, file=sys.stderr)
            while True:
                time.sleep(options.interval * 60)
                try:
                    synced = once(replace(options, reload=False))
                    print(synced, file=sys.stderr)
                except Error as error:  # the first round showed that the options work, so this may pass
                    print(printable(f"cdckit: {error} Trying again in {options.interval:g} min."), file=sys.stderr)
    return synced


def _connect(location: str, dry_run: bool) -> Target:
    if location.lower().startswith("snowflake:"):
        return Snowflake(location)
    if "://" in location or not location.lower().endswith(SUFFIXES):
        raise BadQuery(f"The target must be {URL}, or the path of a DuckDB file ({', '.join(SUFFIXES)}).")
    return DuckDBFile(absolute(location), dry_run=dry_run)


class _Round:
    def __init__(self, view: View, target: Target, scope: Scope, options: SyncOptions, synced: Synced) -> None:
        self._view, self._target, self._scope, self._options, self._synced = view, target, scope, options, synced
        self._ledger = Ledger(target)

    def run(self, tables: list[Wanted]) -> None:
        """Every refusal but that of incomplete history comes before the first write."""
        refuse_table_clashes(self._target, tables)
        plans, incomplete = {}, {}
        for wanted in tables:
            try:
                plans[self._target.spell(wanted.short_name)] = self._plan(wanted)
            except IncompleteHistory as error:
                incomplete[wanted.table] = error
        purges = {name: self._purge(name, plan) for name, plan in plans.items()}
        if any(plan.rows for plan in plans.values()):
            for statement in self._ledger.prepare():
                self._execute(statement)
        with progress_bar("sync", len(plans), " tables") as advance:
            for name, plan in plans.items():
                self._carry_out(name, plan, purges[name])
                advance(1)
        for first in incomplete.values():
            others = "" if self._options.dry_run or not plans else " The other tables were."
            message = f"Not synced: {some_of(incomplete)}.{others} {first}"
            raise IncompleteHistory(message, first.table, first.cause, first.span, first.remedy)

    def _plan(self, wanted: Wanted) -> Plan:
        name, options, layout = self._target.spell(wanted.short_name), self._options, wanted.layout
        entry = self._ledger.entry(name)
        old = entry.mark if entry else None
        owner = (wanted.table, self._view.source_of(wanted.table).label)
        if old and (old.table, old.source) != owner and not options.reload:
            raise TargetError(
                f"{name} in {self._target.label} holds {old.table} of {old.source}, not {' of '.join(owner)}. "
                "Sync this table to another schema or file, or replace that one with reload=True (--reload)."
            )
        was_logical = old and old.layout.has(Role.DELETED)
        if was_logical if options.logical_deletes is None else options.logical_deletes:
            layout = layout.with_field(Field(IS_DELETED, "BOOLEAN", Role.DELETED))

        def plan_for(layout: Layout) -> Plan:
            refuse_column_clashes(self._target, wanted.table, layout)
            planner = Planner(self._view, wanted.table, wanted.members, layout, wanted.cut, self._scope)
            if old is None:
                return planner.create()
            if options.reload:
                return planner.rebuild("asked for")
            return planner.update(old, self._ledger.present(name, {*old.layout.fields, *layout.fields}))

        try:
            return plan_for(layout)
        except IncompleteHistory:
            if not options.partial:
                raise
        return plan_for(layout.with_field(Field(UNKNOWN, "VARCHAR[]", Role.UNKNOWN)))

    def _purge(self, name: str, plan: Plan) -> Purge:
        purge = purge_of(self._view, self._target, name, self._ledger.entry(name), plan)
        if purge.everything and self._view.source_of(plan.mark.table).horizon and not self._options.reload:
            raise TargetError(
                f"{name} in {self._target.label} may hold erased or masked values in rows that are marked as deleted, "
                "and its columns do not tell in which. Sync it with reload=True (--reload), which removes all the "
                "marked rows whose history has expired."
            )
        return purge

    def _carry_out(self, name: str, plan: Plan, purge: Purge) -> None:
        table, dry_run = plan.mark.table, self._options.dry_run
        with tempfile.TemporaryDirectory(prefix="cdckit-sync-") as folder:
            write = partial(self._write_files, table, Path(folder))
            script = Script(self._target, self._ledger, name, plan, write, purge)
            for statement in script.statements:
                answer = self._execute(statement)
                if statement == script.guard and not dry_run and answer[0][0] != 1:
                    self._execute("ROLLBACK")
                    raise TargetError(f"Another sync changed {name} in {self._target.label}. Run one at a time.")
        self._synced.tables[table] = SyncedTable(
            table, name, plan.action.value, script.rows, plan.reason, plan.cut.position
        )

    def _write_files(self, table: str, parent: Path, sql: str) -> tuple[list[Path], int | None]:
        folder = parent / uuid.uuid4().hex
        if self._options.dry_run:
            return [folder / "data_0.parquet"], None
        try:
            [(count,)] = self._view.fetch(f"COPY ({sql}) TO {quoting.path(folder)} ({_PARQUET})")
        except BadQuery as error:
            advice = "Check the types in any columns file, and the free space in the temporary folder."
            raise BadQuery(f"{table} cannot be staged: {error}. {advice}") from error
        return sorted(folder.iterdir()), count

    def _execute(self, statement: str) -> list[tuple[object, ...]]:
        self._synced.statements.append(statement)
        return [] if self._options.dry_run else self._target.execute(statement)
