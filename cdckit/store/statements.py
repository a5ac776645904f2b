"""Take the values out of stored SQL texts. What a statement did, and to which columns, can still be read."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cdckit.model.timeline import SchemaChange

_NAME = r"`[^`]*`|[\pL_][\pL\pN_$]*"
_SIZED_TYPE = r"\pL*(?i:char|binary|decimal|numeric|int|bit|float|double|time|timestamp)\(\d{1,5}(?:, ?\d\d?)?\)"
_VALUE = r"""(?:'[^']*')+|(?:"[^"]*")+|/\*.*?\*/|(?:--|#)[^\n]*|\d[\w.]*|(?:['"$]|/\*).*"""  # the last was cut short


def without_values(texts: pa.Array, *, ddl: bool = False) -> pa.Array:
    """Each string, number and comment becomes a question mark. In DDL, the sizes of types stay."""
    # Whether a backslash escapes a quote depends on a setting, so nothing after one can be told apart.
    texts = pc.replace_substring_regex(texts, r"(?s)\\.*", "'")
    texts = pc.replace_substring_regex(texts, f"(?s)({f'{_SIZED_TYPE}|' * ddl}{_NAME})|{_VALUE}", r"\\<\1\\>")
    return pc.replace_substring_regex(pc.replace_substring(texts, "\\<\\>", "?"), r"\\[<>]", "")


def blanked(texts: pa.Array, chosen: NDArray[np.bool_]) -> pa.Array:
    return pc.replace_with_mask(texts, chosen, without_values(texts.filter(chosen)))


def blanked_ddl(
    changes: Sequence[SchemaChange], tables: Collection[str], seqs: Collection[int]
) -> tuple[SchemaChange, ...]:
    """Defaults, ENUM labels, checks and the bounds of partitions are values too."""
    chosen = [change for change in changes if change.table in tables or change.seq in seqs]
    texts = without_values(pa.array([change.statement for change in chosen], "string"), ddl=True).to_pylist()
    blank = dict(zip(chosen, texts, strict=True))
    return tuple(replace(change, statement=blank[change]) if change in blank else change for change in changes)


def mention(texts: pa.Array, words: Iterable[str]) -> pa.Array:
    """Which have one of the words whole, in any letter case."""
    listed = "|".join(re.sub(r"([!-/:-@\[-^`{-~])", r"\\\1", word) for word in sorted(words))
    if not listed:
        return pa.repeat(False, len(texts))
    return pc.match_substring_regex(texts, rf"(?i)(^|[^\pL\pN])({listed})($|[^\pL\pN])").fill_null(False)
