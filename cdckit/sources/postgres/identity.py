"""Which of a store's sources a database is."""

from collections.abc import Iterator

import msgspec

from cdckit.model.errors import BadQuery, SourceError
from cdckit.model.selection import Selection
from cdckit.model.timeline import Notation, Source
from cdckit.sources.options import Options
from cdckit.sources.postgres.server import Server, new_slot_name
from cdckit.sources.postgres.state import KIND, State
from cdckit.store.catalog import Catalog


def captured(catalog: Catalog) -> Iterator[tuple[Source, State]]:
    for source in catalog.contents().sources.values():
        if source.kind == KIND:
            yield source, msgspec.json.decode(catalog.state(source.id), type=State)


def find_source(catalog: Catalog, options: Options, server: Server) -> tuple[Source, State]:
    """A capture that gives no include or exclude keeps those of the one before."""
    link, known = server.connection.info, list(captured(catalog))
    place = f"{link.host}:{link.port}/{link.dbname}"
    for source, state in known:
        if source.identity == server.identity and options.name in (None, source.name):
            state.address = place
            state.selection = state.selection if options.selection == Selection() else options.selection
            return source, state
    for source, state in known:
        if source.identity == server.identity and not source.name:
            raise BadQuery(f"The store has {server.address} with no name. Leave the name out, or use a new store.")
        if options.name in (None, source.name) and (options.name or state.address == place):
            raise SourceError(
                f"{server.address} is {server.identity}, but the store has {source.identity} from there. "
                "Capture it with another name (name=..., --name), which prefixes its tables, or into a new store."
            )
    number = max(catalog.contents().sources, default=0) + 1
    source = Source(number, KIND, options.name, server.identity, Notation.LSN, dialect=server.dialect)
    return source, State(new_slot_name(), place, options.selection)
