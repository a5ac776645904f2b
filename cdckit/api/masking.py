"""A capture's masks become the store's rules before any input is read, and its summary tells what the rules did."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cdckit.model.errors import BadQuery
from cdckit.model.summary import Summary
from cdckit.store import masks
from cdckit.store.hashing import KEY_VARIABLE, key_file, mask_key, print_of
from cdckit.store.rules import WAYS, Mask
from cdckit.store.writer import Writer

Masks = Mapping[str, Mapping[str, str]]  # by table and column


def parse_masks(given: Masks | None) -> list[Mask]:
    if given is not None and not (isinstance(given, Mapping) and all(isinstance(c, Mapping) for c in given.values())):
        raise BadQuery('mask takes columns by table, such as {"shop.customers": {"email": "hash", "card": "drop"}}.')
    found = [Mask(table, column, how) for table, columns in (given or {}).items() for column, how in columns.items()]
    if odd := next((mask for mask in found if mask.how not in WAYS), None):
        raise BadQuery(f'{odd.how!r} is no way to mask {odd.table}.{odd.column}. Give "hash" or "drop".')
    return found


def adopt_masks(writer: Writer, given: Sequence[Mask], summary: Summary) -> None:
    """They also apply to what is stored already. Any capture into a masked store needs the key."""
    contents = writer.catalog.contents()
    rules = contents.settings.rules
    if not (given or rules.masks):
        return
    key_print = print_of(mask_key(rules.key_print))
    if not rules.key_print and not os.environ.get(KEY_VARIABLE):
        summary.notes.append(f"The masks' key is in {key_file()}. Back it up: later captures need it.")
    known = {(mask.table, mask.column): mask for mask in rules.masks}
    for mask in given:
        old = known.get((mask.table, mask.column), mask)
        if WAYS.index(mask.how) < WAYS.index(old.how) and old.matched:
            raise BadQuery(
                f'The store has "{old.how}" for {mask.table}.{mask.column}, and a mask cannot be weakened. '
                "Leave it out, or capture into a new store."
            )
        known[mask.table, mask.column] = old if old.how == mask.how else mask
    if tuple(known.values()) != rules.masks:
        wanted = replace(rules, masks=tuple(known.values()), key_print=key_print)
        writer.revise(wanted, {source: [] for source in contents.sources})


def require_matches(writer: Writer) -> None:
    """A capture that brought no rows has not been stopped by a mask that matches nothing."""
    contents = writer.catalog.contents()
    if lost := next((mask for mask in contents.settings.rules.masks if not mask.matched), None):
        versions = [version for source in contents.sources.values() for version in source.versions]
        raise writer.refusal(masks.unmatched(lost, versions, contents.settings.shards))


def discount_withheld(writer: Writer, summary: Summary) -> None:
    """A source counts the changes that it offers, and the store leaves out those that are expired or erased."""
    offered = summary.changes
    for table in writer.withheld.keys() & summary.tables.keys():
        summary.tables[table] -= writer.withheld[table]
        if not summary.tables[table]:
            del summary.tables[table]
    writer.withheld.clear()
    if count := offered - summary.changes:
        summary.notes.append(f"{count:,} expired or erased change{'s were' if count > 1 else ' was'} left out.")
