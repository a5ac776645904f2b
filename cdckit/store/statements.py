"""Take the values out of stored SQL texts. What a statement did, and to which columns, can still be read."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_NAME = r"`[^`]*`|[\pL_][\pL\pN_$]*"
_VALUE = r"""(?:'[^']*')+|(?:"[^"]*")+|/\*.*?\*/|(?:--|#)[^\n]*|\d[\w.]*|(?:['"$]|/\*).*"""  # the last was cut short


def without_values(texts: pa.Array) -> pa.Array:
    """Each string, number and comment becomes a question mark."""
    # Whether a backslash escapes a quote depends on a setting, so nothing after one can be told apart.
    texts = pc.replace_substring_regex(texts, r"(?s)\\.*", "'")
    texts = pc.replace_substring_regex(texts, r"(?s)(" + _NAME + ")|" + _VALUE, r"\\<\1\\>")
    return pc.replace_substring_regex(pc.replace_substring(texts, "\\<\\>", "?"), r"\\[<>]", "")


def blanked(texts: pa.Array, chosen: NDArray[np.bool_]) -> pa.Array:
    return pc.replace_with_mask(texts, chosen, without_values(texts.filter(chosen)))


def mention(texts: pa.Array, words: Iterable[str]) -> pa.Array:
    """Which have one of the words whole, in any letter case."""
    listed = "|".join(re.sub(r"([!-/:-@\[-^`{-~])", r"\\\1", word) for word in sorted(words))
    if not listed:
        return pa.repeat(False, len(texts))
    return pc.match_substring_regex(texts, rf"(?i)(^|[^\pL\pN])({listed})($|[^\pL\pN])").fill_null(False)
