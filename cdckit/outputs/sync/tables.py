"""Which of the store's tables a sync takes, and what the target calls them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from cdckit.model.errors import BadInput, TargetError, UnknownTable
from cdckit.model.selection import Selection
from cdckit.model.summary import some_of
from cdckit.outputs.sync.columns_file import Choice, read_choices
from cdckit.outputs.sync.layout import Layout, Members, Role, layout_of
from cdckit.outputs.sync.ledger import PREFIX
from cdckit.outputs.sync.options import SyncOptions
from cdckit.outputs.sync.target import Target
from cdckit.query.as_of import exists, version_at
from cdckit.query.cuts import Cut, cut_at
from cdckit.query.view import View


@dataclass(frozen=True)
class Wanted:
    table: str
    members: Members
    layout: Layout
    cut: Cut

    @property
    def short_name(self) -> str:
        """Without the database. A table's own name may hold dots."""
        _, version = next(iter(self.members.values()))
        dots = version.path[-1].count(".") if version.path and version.name == self.table else 0
        return ".".join(self.table.split(".")[-1 - dots :])


def wanted_tables(view: View, options: SyncOptions, notes: list[str]) -> list[Wanted]:
    selection = Selection.of(options.include, options.exclude)
    notes += (f"No table matches {pattern!r}." for pattern in selection.unmatched(view.tables))
    tables = [table for table in view.tables if selection.takes(table)]
    choices = {} if options.columns is None else _by_table(view, read_choices(options.columns), notes)
    if choices and (unlisted := set(tables) - choices.keys()):
        notes.append(f"Not in the columns file, so not synced: {some_of(unlisted)}.")
        tables = [table for table in tables if table in choices]
    cuts = {source.id: cut_at(view, source, None) for source in view.contents.sources.values()}
    wanted, gone = [], []
    for table in tables:
        cut = cuts[view.source_of(table).id]
        members = {m: version_at(view, m, cut.seq) for m in view.members(table) if exists(view, m, cut.seq)}
        if not members:
            gone.append(table)
        elif not any(version.visible for _, version in members.values()):
            notes.append(f"No column of {table} has been seen yet, so it is not synced.")
        else:
            wanted.append(Wanted(table, members, layout_of(view, table, members, choices.get(table, ()), notes), cut))
    if gone:
        notes.append(f"Dropped or renamed in the source, so not synced: {some_of(gone)}. Any copy stays as it is.")
    return wanted


def _by_table(view: View, choices: list[Choice], notes: list[str]) -> dict[str, list[Choice]]:
    folded = {shard: table for table, shards in view.shards.items() for shard in shards}
    by_table: dict[str, list[Choice]] = defaultdict(list)
    by_spelling, unknown = defaultdict(list), []
    for choice in choices:
        by_spelling[choice.table].append(choice)
    for spelling, listed in by_spelling.items():
        try:
            table = view.find(spelling)
        except UnknownTable as error:
            raise BadInput(str(error), listed[0].place) from None
        if table:
            by_table[folded.get(table, table)] += listed
        else:
            unknown.append(spelling)
    if not by_table:
        raise BadInput(
            f"the store has no table {unknown[0]!r}, nor any other in this file. Check the names.", choices[0].place
        )
    if unknown:
        notes.append(f"In the columns file but not in the store: {some_of(unknown)}.")
    return dict(by_table)


def refuse_table_clashes(target: Target, tables: Iterable[Wanted]) -> None:
    names = [(wanted.table, wanted.short_name) for wanted in tables]
    _refuse_clashes(target, names, "Exclude one, and sync it to another schema or file.")
    for table, name in names:
        if name.lower().startswith(PREFIX):
            raise TargetError(f"{table} has a name that cdckit keeps for its own tables. Exclude it.")


def refuse_column_clashes(target: Target, table: str, layout: Layout) -> None:
    names = [(f"{table}.{f.name}" if f.role == Role.DATA else f"cdckit's own {f.name}", f.name) for f in layout.fields]
    _refuse_clashes(target, names, "Leave one out with a columns file, or exclude the table.")


def _refuse_clashes(target: Target, names: Iterable[tuple[str, str]], advice: str) -> None:
    """Each name comes after a description of its owner."""
    owners: dict[str, str] = {}
    for owner, name in names:
        spelled = target.spell(name)
        if target.longest_name and len(spelled) > target.longest_name:
            raise TargetError(f"{owner} has a name of more than {target.longest_name} characters. {advice}")
        if (first := owners.setdefault(spelled.lower(), owner)) != owner:
            raise TargetError(f"{first} and {owner} would both be {spelled} in {target.label}. {advice}")
