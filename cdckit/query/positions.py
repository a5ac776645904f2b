"""SQL for where a stored change is in its source's history."""

from cdckit.model.changes import COMMIT, POSITION, STEP, TXN_NUMBER, TXN_PREFIX
from cdckit.model.points import OFFSET_BITS
from cdckit.model.timeline import NEVER, RANKS, STEPS, Notation, Source
from cdckit.query import quoting

SEQ_TYPE = "DECIMAL(38,0)"
SEQ = f"({COMMIT}::HUGEINT * {STEPS} + {STEP})::{SEQ_TYPE}"


def up_to(seq: int) -> str:
    """Written on the two stored parts, so that Parquet statistics can skip rows."""
    commit, step = divmod(seq, STEPS)
    if not 0 <= seq < NEVER:
        return str(seq > 0).lower()
    if step == STEPS - 1:
        return f"{COMMIT} <= {commit}"
    return f"({COMMIT} <= {commit} AND ({COMMIT} < {commit} OR {STEP} <= {step}))"


def between(after: int, through: int) -> str:
    return f"NOT {up_to(after)} AND {up_to(through)}"


def position_sql(source: Source, fields: frozenset[str]) -> str:
    if source.notation == Notation.HLC:
        return f"printf('%d.%010d', {COMMIT}, {STEP} // {RANKS})"
    if source.notation == Notation.LSN:
        return f"printf('%X/%X', {COMMIT} >> 32, {COMMIT} & {2**32 - 1})"
    if source.notation == Notation.LISTED:
        return POSITION if POSITION in fields else quoting.text(None)
    offset = f"{COMMIT} & {2**OFFSET_BITS - 1}"
    number = f"({COMMIT} >> {OFFSET_BITS})"
    shown = [
        f"printf('%s.%06d:%d', {quoting.text(log.log_name)}, {number} - {log.shift}, {offset})" for log in source.logs
    ]
    earlier = " ".join(
        f"WHEN {number} < {log.first} THEN {sql}" for log, sql in zip(source.successors, shown, strict=False)
    )
    return f"CASE {earlier} ELSE {shown[-1]} END" if earlier else shown[0]


def txn_sql(source: Source, fields: frozenset[str]) -> str:
    """A transaction with no id goes by its position."""
    if not (parts := [name for name in (TXN_PREFIX, TXN_NUMBER) if name in fields]):
        return position_sql(source, fields)
    return f"coalesce(nullif(concat({', '.join(parts)}), ''), {position_sql(source, fields)})"
