"""Find what the log cannot show of the changes to undo."""

from cdckit.model.timeline import Cascade
from cdckit.outputs.undo.scope import Scope
from cdckit.query.as_of import span_of
from cdckit.query.changes import epochs_between
from cdckit.query.triggers import Triggers
from cdckit.query.view import Life, View


def check_the_log(view: View, scope: Scope) -> None:
    source, targets = scope.source, [target.life for target in scope.targets]
    lives = dict.fromkeys([*scope.asked, *targets])
    log_start = source.spans[0].start if source.spans else 0
    if scope.after <= 0 < log_start:
        scope.note("The captured log begins after that point. Only what it holds is undone.")
    for life in lives:
        name = life.versions[-1].name
        for doubt in (doubt for doubt in life.doubts if not doubt.derived):  # undo writes no such column
            last = max(doubt.start, doubt.unseen_until)
            if last > log_start and scope.overlaps(doubt.start, last):
                scope.lacks(name, f"{doubt.cause} ({span_of(source, doubt)})", doubt.remedy)
            elif doubt.start > max(scope.after, log_start) and life in targets:
                scope.note(f"Later edits of {name} may be missing from the conflicts: {doubt.cause}.")
        for cascade in life.cascades if scope.in_doubt(life) else ():
            if (parent := life.parents[cascade.parent]) in targets and _sets_off(view, scope, cascade, parent, life):
                cause = f"changes to {parent.versions[-1].name} cascade into it, and the log lacks some of its rows"
                scope.lacks(name, cause, "Capture a dump from before them, or the earlier binlogs.")
    ids = {life.versions[0].table_id for life in lives}
    for change in source.schema_changes:
        if change.table_id in ids and change.kind != "truncate" and scope.overlaps(change.seq, change.seq):
            scope.note(f"Schema changes are not undone: {change.kind} of {change.table}.")


def _sets_off(view: View, scope: Scope, cascade: Cascade, parent: Life, child: Life) -> bool:
    shapes = (v for v in child.versions if set(cascade.columns) <= {column.id for column in v.columns})
    shape = next(shapes)
    for after, through in scope.stretches:
        for epoch in epochs_between(view, [(parent, version) for version in parent.versions], after, through):
            found = Triggers(cascade, epoch, cascade.start - 1, cascade.end - 1).within(after, through)
            if found and found.parent.segments and view.fetch(f"{found.sql(view, shape)} LIMIT 1"):
                return True
    return False
