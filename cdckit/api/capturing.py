"""Run a capture, once or in the background, whatever its source."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from cdckit.api.following import Following
from cdckit.api.masking import adopt_masks, discount_withheld, require_matches
from cdckit.model.errors import BadQuery
from cdckit.model.summary import Summary, some_of
from cdckit.query.analyses.layouts import NamedFamilies, checked_families
from cdckit.query.resolved import resolve_ahead
from cdckit.query.view import View
from cdckit.sources import capture as files
from cdckit.sources.files import Location
from cdckit.sources.live import folders
from cdckit.sources.live.session import FOLLOWING, Session
from cdckit.sources.live.transports import address_of, transport_of
from cdckit.sources.options import Options
from cdckit.store.catalog import Catalog
from cdckit.store.rules import Mask
from cdckit.store.urls import shown
from cdckit.store.writer import Writer


def capture(
    catalog: Catalog,
    new_view: Callable[[], View],
    source: Location | Iterable[Location],
    options: Options,
    shards: str | None,
    families: NamedFamilies | None,
    follow: bool,
    masks: Sequence[Mask] = (),
) -> Summary | Following:
    started = time.perf_counter()
    origin, transport = _transport([source] if isinstance(source, str | os.PathLike) else [*source], options, follow)
    session = Session(Writer(catalog), options, Summary(origin=origin), follow=follow)

    def present() -> None:
        """Shards and families are checked against the tables, so they wait for those."""
        if shards is not None:
            catalog.save(replace(catalog.contents().settings, shards=shards))
        if families is not None:
            catalog.save(replace(catalog.contents().settings, families=checked_families(new_view(), families)))

    def present_once_caught_up() -> None:
        if session.status == FOLLOWING and catalog.contents().segments:
            session.listeners.remove(present_once_caught_up)
            present()

    try:
        if masks and shards is not None:  # a mask may name the table that they fold into
            catalog.save(replace(catalog.contents().settings, shards=shards))
        adopt_masks(session.writer, masks, session.summary)
    except BaseException:
        with session.writer:
            raise
    if follow:
        session.listeners += [lambda: discount_withheld(session.writer, session.summary), present_once_caught_up]
        return Following(session, transport, new_view)
    with session.writer:
        session.run(transport)
        require_matches(session.writer)
        discount_withheld(session.writer, session.summary)
        present()
        resolve_ahead(new_view(), session.summary.tables)
    session.summary.seconds = time.perf_counter() - started
    return session.summary


def _transport(locations: list[Location], options: Options, follow: bool) -> tuple[str, Callable[[Session], object]]:
    """What to call the source, and what reads it."""
    if addresses := [address for location in locations if (address := address_of(location))]:
        if len(locations) > 1:
            raise BadQuery(f"{addresses[0]} is a server. Capture it by itself, and the rest before or after it.")
        return str(addresses[0]), partial(transport_of(addresses[0]).capture, address=addresses[0])
    if options.since is not None:
        raise BadQuery("since says where to start in a server's log. Files are captured whole, so leave it out.")
    if follow:
        return some_of(map(shown, locations)), partial(folders.follow, locations=locations)
    return "", partial(files.capture, locations=locations)
