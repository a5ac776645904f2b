"""Join the stages of a feed's tables into schema versions, with ids that last through renames."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import count, groupby

from cdckit.model.schema import Column, Constant, Family, Inherited, Native, Version
from cdckit.model.timeline import NEVER, SchemaChange
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.codecs import MISFITS, Codec, Form, as_constant
from cdckit.sources.feeds.facts import Facts
from cdckit.sources.feeds.layout import FIRST_FAMILY, Layout
from cdckit.sources.feeds.stages import Stage
from cdckit.store.segments import Segment

_WIDER = ("BOOLEAN", "TINYINT", "UTINYINT", "SMALLINT", "USMALLINT", "INTEGER", "UINTEGER", "BIGINT", "VARCHAR")
_NULL = Constant(None)
_ZERO_UUID = '"00000000-0000-0000-0000-000000000000"'


@dataclass
class Chapter:
    """A stage, with its version and its segments."""

    table: str
    stage: Stage
    version: Version
    segments: list[Segment]
    parent: Version | None  # the version before


@dataclass
class History:
    lives: dict[int, list[Chapter]] = field(default_factory=dict)  # by table id
    schema_changes: list[SchemaChange] = field(default_factory=list)


def history_of(
    facts: Facts, plans: Mapping[str, list[Stage]], segments: Mapping[str, list[Segment]], prefix: str, last: History
) -> History:
    """A stage that is not planned anew keeps the version that it had in the `last` history."""
    known = {id(chapter.stage): chapter for chapters in last.lives.values() for chapter in chapters}
    history, bearers, ids = History(), dict[str, Chapter](), count(1)
    turns = [
        (stage, name, later.seq if later else NEVER)
        for name, stages in sorted(plans.items())
        for stage, later in zip(stages, [*stages[1:], None], strict=True)
    ]
    for _, together in groupby(sorted(turns, key=lambda turn: turn[0].seq), lambda turn: turn[0].seq):
        earlier = dict(bearers)
        for stage, name, end in together:
            mine = [segment for segment in segments[name] if stage.seq <= segment.first < end]
            kind = stage.effect.kind if stage.effect else None
            before = None if kind == "create" else earlier.get((stage.effect and stage.effect.formerly) or name)
            bearers.pop(name, None)
            if (mine or not stage.gone) and stage.layout.columns:
                blank = Version(before.version.table_id if before else next(ids), prefix + name, stage.seq, end, ())
                was, parent = known.get(id(stage)), before.version if before else None
                same = was and was.parent is parent and was.version.table_id == blank.table_id
                version = was.version if was and same else _version(blank, facts, name, stage, before, history)
                bearers[name] = Chapter(name, stage, version, mine, parent)
                history.lives.setdefault(version.table_id, []).append(bearers[name])
            if (chapter := bearers.get(name) or before) and (change := _schema_change(chapter, stage, before, mine)):
                history.schema_changes.append(change)
    return history


def _schema_change(chapter: Chapter, stage: Stage, before: Chapter | None, mine: list[Segment]) -> SchemaChange | None:
    version, effect = chapter.version, stage.effect
    if statement := stage.truncate or (effect and effect.kind not in ("describe", "leave") and effect.statement):
        kind = effect.kind if effect and not stage.truncate else "truncate"
        about = (statement.ts, statement.txn, kind, statement.sql, statement.position)
        return SchemaChange(version.table_id, version.name, stage.seq, *about)
    if before and mine and not stage.empties and set(before.version.names) != set(version.names):
        return SchemaChange(version.table_id, version.name, stage.seq, mine[0].first_ts, None, "alter")
    return None


def _version(
    blank: Version, facts: Facts, table: str, stage: Stage, before: Chapter | None, history: History
) -> Version:
    layout, origins = stage.layout, dict(stage.effect.origins if stage.effect else {})
    was: str | None
    old = {column.name: column for column in before.version.columns} if before else {}
    if before and len(before.stage.layout.key) == len(layout.key):  # a key that is renamed is still the key
        for was, name in zip(before.stage.layout.key, layout.key, strict=True):
            if name not in old and was not in layout.names:
                origins.setdefault(name, (was, Inherited.KEPT))
    for name in _added_again(before.stage.layout, layout) if before else ():
        del old[name]
    vanished = set(old) - set(layout.names) - {was for was, _ in origins.values()}
    earlier = history.lives.get(blank.table_id, ())
    ids = count(max((column.id for chapter in earlier for column in chapter.version.columns), default=0) + 1)
    fresh, codecs, columns = before is None or stage.empties, dict(layout.columns), []
    for name in layout.names:
        codec, (was, inherited) = codecs.get(name, Codec("BOOLEAN")), origins.get(name, (name, None))
        kept, default = old.get(was or ""), None
        if fresh:
            inherited = Inherited.KEPT
        elif before and name in layout.unsent and name not in before.stage.layout.unsent:
            inherited = Inherited.UNKNOWN
        elif kept and inherited in (None, Inherited.KEPT):
            lossless = inherited or stage.effect or widens(kept.type, codec.type)
            inherited = Inherited.KEPT if lossless else Inherited.UNKNOWN
        elif inherited != Inherited.UNKNOWN:
            # Without DDL, a column that comes as another goes may be the same one, renamed.
            default = None if vanished and not inherited else _added_default(facts, table, stage, name, codec)
            inherited = Inherited.DEFAULT if default else Inherited.UNKNOWN
        if facts.feed.kind == ms.CHANGEFEED:
            default = _NULL
        column_id, native = kept.id if kept else next(ids), _native(facts, table, stage, name)
        columns.append(Column(column_id, name, codec.type, default, inherited, name in layout.hidden, native))
    by_name = {column.name: column.id for column in columns}
    families = tuple(
        Family(family, tuple(by_name[name] for name in names), by_name.get(layout.markers.get(family, "")))
        for family, names in layout.families
    )
    key = tuple(by_name[name] for name in layout.key)
    parents = stage.declared.parents if stage.declared else ()
    return replace(blank, columns=tuple(columns), key=key, begins_empty=fresh, families=families, parents=parents)


def _added_again(old: Layout, new: Layout) -> set[str]:
    """A column cannot change its family without being dropped. A family that this empties keeps no row alive."""
    now, again = dict(new.families), set[str]()
    stayed = {name for family, names in old.families for name in names if name in now.get(family, ())}
    moved = {name for names in now.values() for name in names} - stayed
    for family, names in old.families:
        again |= moved.intersection(names)
        if moved.intersection(names) and not now.get(family) and family in old.markers.keys() - {FIRST_FAMILY}:
            again.add(old.markers[family])
    return again


def _native(facts: Facts, table: str, stage: Stage, name: str) -> Native:
    """With no schema, Debezium's bytes look like text and its dates like numbers."""
    if stage.declared and (declared := stage.declared.fields.get(name)):
        return replace(declared.native, refreshed=declared.native.refreshed or None)  # `tableChanges` do not tell
    typed = any(codec for shape in facts.table(table).shapes for other, codec in shape.columns if other == name)
    return Native(guessed=facts.feed.kind == ms.DEBEZIUM and not typed)


def _added_default(facts: Facts, table: str, stage: Stage, name: str, codec: Codec) -> Constant | None:
    """What the rows that were already there hold in a new column. A changefeed sends them again unless it is NULL."""
    if facts.feed.kind == ms.CHANGEFEED:
        return _NULL
    if stage.declared and (declared := stage.declared.fields.get(name)):
        is_null = declared.default == _NULL
        return None if is_null and declared.required else declared.default
    defaults = {n: text for shape in stage.shapes for n, text in facts.table(table).shapes[shape].defaults}
    if name not in defaults:
        return _NULL
    text = defaults[name]
    # Debezium reports a default such as now() or gen_random_uuid() as a zero.
    is_zero = text in (_ZERO_UUID, "0") or str(text).startswith('"1970-01-01T00:00:00')
    if text is None or (is_zero and (codec.form == Form.TEMPORAL or text != "0")):
        return None
    try:
        return Constant(as_constant(text, codec))
    except MISFITS:
        return None


def widens(old: str, new: str) -> bool:
    if old == new or (old, new) in (
        ("FLOAT", "DOUBLE"),
        ("VARCHAR", "JSON"),
        ("JSON", "VARCHAR"),
        ("DATE", "TIMESTAMP"),
    ):
        return True
    if old in _WIDER and new in _WIDER:
        return _WIDER.index(old) < _WIDER.index(new) and (old, new) != ("BOOLEAN", "VARCHAR")
    if not new.startswith("DECIMAL(") or not (old.startswith("DECIMAL(") or old in _WIDER[:-1]):
        return False
    precision, scale = map(int, re.findall(r"\d+", new))
    return scale >= int(re.findall(r"\d+", old)[1]) if old.startswith("DECIMAL(") else precision > scale
