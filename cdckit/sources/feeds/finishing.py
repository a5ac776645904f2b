"""Turn rows that are in their final order into a change batch, with its note."""

import numpy as np
import pyarrow as pa

from cdckit.model import changes
from cdckit.model.changes import ABSENT, ASSIGNED, CELLS, COMMIT, OP, STEP, TS
from cdckit.model.jit import Ints
from cdckit.model.timeline import STEPS, seq_of
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.arrays import Mask, arrow, numbers, present, starts_of, whole
from cdckit.sources.feeds.conforming import Conformer, states_of
from cdckit.sources.feeds.layout import Note, NullRows
from cdckit.sources.feeds.messages import Dialect, Ordering
from cdckit.sources.feeds.stages import Stage


def finish(
    rows: pa.Table, steps: Ints, conformer: Conformer, stage: Stage, before: Stage | None, note: Note
) -> pa.Table:
    """Also fills in the note. `before` is the stage before this one."""
    feed, layout = conformer.feed, conformer.layout
    commits, actions, ops = (numbers(rows[name]) for name in (COMMIT, ms.ACTION, OP))
    states, names = states_of(rows), rows.schema.names
    unchanged = {
        fields.old
        for position, fields in enumerate(layout.fields.values())
        if fields.old in names and changes.CHANGED not in states[:, position]
    }
    dropped = {
        ms.ARRIVAL,
        ms.TIE,
        *unchanged,
        *(() if feed.ordering in (Ordering.SEQUENCE, Ordering.TIME) else [ms.MARK]),
    }
    batch = {name: rows[name] for name in names if name not in dropped}
    batch |= {STEP: arrow(steps), OP: changes.encode_ops(ops), CELLS: changes.encode_states(states)}
    if layout.families:
        families = conformer.table.family_names()
        distinct = sorted(set(map(str, families)))
        codes = np.array([distinct.index(str(family)) for family in families], np.int32)[numbers(rows[ms.SHAPE])]
        batch[changes.FAMILY] = pa.DictionaryArray.from_arrays(arrow(codes), pa.array(distinct), safe=False)
    if layout.key and feed.dialect in (Dialect.MYSQL, Dialect.POSTGRES):
        moved = (
            (actions == ms.CREATE) & (np.roll(actions, 1) == ms.DELETE) & ~starts_of(commits, numbers(rows[ms.ORDER]))
        )
        batch |= {changes.MOVED: arrow(moved)} if moved.any() else {}
    if (
        before
        and feed.ordering == Ordering.HLC
        and _is_backfill(rows, opening := commits == stage.commit, stage, before)
    ):
        codes = arrow(np.zeros(len(rows), np.int32), valid=opening)
        batch[changes.ORIGIN] = pa.DictionaryArray.from_arrays(codes, pa.array(["backfill"]))

    def first(marked: Mask, last: bool = False) -> int | None:
        found = np.flatnonzero(marked)
        return seq_of(commits[found[-last]], steps[found[-last]]) if len(found) else None

    deletes = (ops == changes.DELETE) | (ops == changes.CLEAR)
    note.opens = stage.seq if commits[0] == stage.commit else None
    note.presumes = bool(np.isin(actions, (ms.UPDATE, ms.DELETE, ms.CHUNK)).any())
    note.needs_key, note.last_chunk = first(_needs_key(states, actions, conformer)), first(actions == ms.CHUNK, True)
    note.guessed = first((actions == ms.BARE) & deletes & (layout.null_rows == NullRows.PROBABLY_DELETE))
    if feed.ordering not in (Ordering.ARRIVAL, Ordering.TABLET):
        note.untimed = first((actions == ms.ERASE) & ~present(whole(rows[TS])))
    if changes.POSITION in names:
        noted = [commits[0], commits[-1], *(seq // STEPS for seq in (note.needs_key, note.untimed) if seq)]
        texts = (rows[changes.POSITION][int(np.searchsorted(commits, at, "right")) - 1].as_py() for at in noted)
        note.landmarks = [(int(commit), text) for commit, text in zip(noted, texts, strict=True) if text]
    return pa.table(batch)


def _needs_key(states: changes.States, actions: Ints, conformer: Conformer) -> Mask:
    """The changes that do not say which row they are to."""
    layout = conformer.layout
    if layout.key:
        return np.asarray((states[:, list(map(layout.names.index, layout.key))] == ABSENT).any(axis=1))
    needs = np.isin(actions, (ms.UPSERT, ms.BARE, ms.CHUNK, ms.ERASE)) | (len(layout.families) > 1)
    partial = (
        ((states == ABSENT) | (states == ASSIGNED)).any(axis=1) if ABSENT in states or ASSIGNED in states else False
    )
    return needs | (np.isin(actions, (ms.UPDATE, ms.DELETE)) & partial)


def _is_backfill(rows: pa.Table, opening: Mask, stage: Stage, before: Stage) -> bool:
    """A new column with no default shows first in an ordinary write. Some options show which this is."""
    resent = numbers(rows[ms.RESENT])[opening & ~np.isin(numbers(rows[ms.ACTION]), (ms.DELETE, ms.ERASE))]
    if (resent >= 0).any() or not len(resent):
        return bool((resent > 0).any())
    dropped = not set(before.layout.names) <= set(stage.layout.names)
    return dropped or len(np.unique(numbers(rows[ms.TIE])[opening])) > 1
