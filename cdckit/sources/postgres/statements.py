"""Pick a DDL statement out of the text that a client sent, which may hold others, with data or passwords in them."""

import re

_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?\*/|\b[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|(?<!\w)(\$\w*\$).*?\1|;""", re.DOTALL
)
_COMMENTS = r"(?:\s|--[^\n]*+|/\*(?:[^*]|\*(?!/))*+\*/)*+"


def statement_in(query: str, tag: str, table: str) -> str:
    """Those that begin as the command's tag does, and of them those that name the table, if any does."""
    ends = [match.start() for match in _TOKEN.finditer(query) if match[0] == ";"]
    parts = [query[start + 1 : end].strip() for start, end in zip([-1, *ends], [*ends, len(query)], strict=True)]
    parts = [part for part in parts if not re.fullmatch(_COMMENTS, part)]
    if len(parts) == 1:
        return parts[0]
    verb, noun = [*tag.split(), "", ""][:2]
    opening = re.compile(rf"{_COMMENTS}{verb}\s+(?:\w+\s+){{0,2}}{noun}\b", re.IGNORECASE)
    alike = [part for part in parts if opening.match(part)]
    naming = [part for part in alike if re.search(rf"(?<!\w){re.escape(table)}(?!\w)", part, re.IGNORECASE)]
    return ";\n".join(naming or alike) or tag
