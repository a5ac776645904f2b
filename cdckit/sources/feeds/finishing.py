"""Turn rows that are in their final order into a change batch, with its marks."""

import numpy as np
import pyarrow as pa

from cdckit.model import changes
from cdckit.model.changes import ABSENT, ASSIGNED, CELLS, COMMIT, OP, STEP, TS
from cdckit.model.jit import Ints
from cdckit.model.timeline import seq_of
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.arrays import Mask, arrow, is_one_of, numbers, present, starts_of, whole
from cdckit.sources.feeds.conforming import Conformer, states_of
from cdckit.sources.feeds.layout import Mark, Marks, NullRows
from cdckit.sources.feeds.messages import Dialect, Ordering
from cdckit.sources.feeds.stages import Stage


def finish(
    rows: pa.Table, steps: Ints, conformer: Conformer, stage: Stage, before: Stage | None
) -> tuple[pa.Table, Marks]:
    """`before` is the stage before this one."""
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

    return pa.table(batch), _marks(rows, steps, conformer)


def _marks(rows: pa.Table, steps: Ints, conformer: Conformer) -> Marks:
    commits, actions, ops = (numbers(rows[name]) for name in (COMMIT, ms.ACTION, OP))
    listed, deletes = changes.POSITION in rows.schema.names, (ops == changes.DELETE) | (ops == changes.CLEAR)
    timed = conformer.feed.ordering not in (Ordering.ARRIVAL, Ordering.TABLET)
    marked = {
        Mark.ANY: np.full(len(rows), listed),
        Mark.PRESUMES: is_one_of(actions, ms.UPDATE, ms.DELETE, ms.CHUNK),
        Mark.NEEDS_KEY: _needs_key(states_of(rows), actions, conformer),
        Mark.GUESSED: (actions == ms.BARE) & deletes & (conformer.layout.null_rows == NullRows.PROBABLY_DELETE),
        Mark.UNTIMED: (actions == ms.ERASE) & ~present(whole(rows[TS])) & timed,
        Mark.CHUNK: actions == ms.CHUNK,
    }

    def place(row: int) -> tuple[int, str | None]:
        last = int(np.searchsorted(commits, commits[row], "right")) - 1
        return seq_of(commits[row], steps[row]), rows[changes.POSITION][last].as_py() if listed else None

    return {
        mark: [place(int(mask.argmax())), place(len(mask) - 1 - int(mask[::-1].argmax()))]
        for mark, mask in marked.items()
        if mask.any()
    }


def _needs_key(states: changes.States, actions: Ints, conformer: Conformer) -> Mask:
    """The changes that do not say which row they are to."""
    layout = conformer.layout
    if layout.key:
        return np.asarray((states[:, list(map(layout.names.index, layout.key))] == ABSENT).any(axis=1))
    needs = is_one_of(actions, ms.UPSERT, ms.BARE, ms.CHUNK, ms.ERASE) | (len(layout.families) > 1)
    partial = (
        ((states == ABSENT) | (states == ASSIGNED)).any(axis=1) if ABSENT in states or ASSIGNED in states else False
    )
    return needs | (is_one_of(actions, ms.UPDATE, ms.DELETE) & partial)


def _is_backfill(rows: pa.Table, opening: Mask, stage: Stage, before: Stage) -> bool:
    """A new column with no default shows first in an ordinary write. Some options show which this is."""
    resent = numbers(rows[ms.RESENT])[opening & ~np.isin(numbers(rows[ms.ACTION]), (ms.DELETE, ms.ERASE))]
    if (resent >= 0).any() or not len(resent):
        return bool((resent > 0).any())
    dropped = not set(before.layout.names) <= set(stage.layout.names)
    return dropped or len(np.unique(numbers(rows[ms.TIE])[opening])) > 1
