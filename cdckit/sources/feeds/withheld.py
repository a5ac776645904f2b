"""What the store has expired or erased of one table, which the search for strangers must allow for."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from cdckit.model.changes import fields_for
from cdckit.model.jit import Ints
from cdckit.model.timeline import STEPS, Source
from cdckit.sources.feeds.arrays import Mask, whole
from cdckit.sources.feeds.codecs import arrow_type
from cdckit.sources.feeds.layout import Layout
from cdckit.sources.feeds.versions import Chapter
from cdckit.store.catalog import Contents
from cdckit.store.erasures import are_erased
from cdckit.store.segments import BASE
from cdckit.store.writer import Writer


class Withheld:
    def __init__(self, writer: Writer, contents: Contents, source: Source, generation: Sequence[Chapter]) -> None:
        self._writer, self._source, self._contents = writer, source, contents
        expiry = self._contents.settings.rules.expiries.get(source.id)
        self._horizon = expiry.horizon.seq if expiry else -1
        names = (each.version.name for each in generation if each.version.start <= self._horizon < each.version.end)
        self.base = expiry.bases.get(next(names, "")) if expiry else None  # if the generation spans the horizon
        self.chapters = [each for each in generation if not self.base or each.version.end > self._horizon]

    def base_rows(self, layout: Layout, names: Sequence[str]) -> Iterator[list[pa.Array]]:
        """These columns of them, in the layout's types. Raises LookupError or ValueError if they no longer fit."""
        if not self.base:
            return
        version, codecs = self.base.version, dict(layout.columns)
        positions = version.key_positions if layout.key else [version.names.index(name) for name in names]
        fields, masked = (
            [fields_for(tuple(version.names))[p].value for p in positions],
            self._writer.masks(version.name),
        )
        for segment in self._contents.segments.get((self._source.id, version.name), ()):
            if segment.note == BASE:
                rows = self._writer.read(segment, fields)
                yield [
                    whole(rows[field]).cast(
                        pa.large_string() if name.lower() in masked else arrow_type(codecs[name].type)
                    )
                    for name, field in zip(names, fields, strict=True)
                ]

    def dropped(self, table: str, commits: Ints, key: list[pa.Array]) -> Mask:
        """The changes that the commit will leave out. `key` has no parts if the table has none."""
        rules = self._contents.settings.rules
        expired = np.asarray(commits <= (self._horizon // STEPS if self.base else -1))
        return expired | are_erased(rules, table, key, ever=True) if key and rules.erasures else expired
