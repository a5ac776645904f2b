"""Make what the analyses keep, before the first of them asks for it."""

from cdckit.query.analyses import tallies
from cdckit.query.analyses.ledger import Ledger
from cdckit.query.analyses.numbering import Numbering
from cdckit.query.analyses.scope import Scope
from cdckit.query.view import View


def with_tallies(view: View, *, numbered: bool = True) -> View:
    """For every large table. Numbered keys serve only readers on this machine."""
    for name in dict.fromkeys([*view.named, *view.shards]):
        source = view.source_of(name)
        if sum(s.rows for shard in view.members(name) for s in view.segments(source, shard)) >= tallies.SMALLEST_KEPT:
            scope = Scope(view, name)
            for part in scope.parts:
                tallies.tallies(scope, part, sized=True)
            Ledger(scope).keep()
            if numbered and name in view.tables:
                Numbering.of(scope, build=True)
    return view
