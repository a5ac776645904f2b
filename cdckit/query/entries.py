"""The resolved layer's entries that answers use, for a reader that should not have to make them."""

from cdckit.query import checkpoints
from cdckit.query.analyses.ahead import with_tallies
from cdckit.query.resolved import epochs_of
from cdckit.query.view import View


def prepare_entries(view: View) -> set[str]:
    """Make those that are missing, checkpoints aside, and return the names. None holds a change that the store lost."""
    lives = dict.fromkeys(life for bearers in view.named.values() for life, _ in bearers)
    epochs = [
        epoch
        for life in lives
        for version in life.generation_ends()
        for with_old in (False, True)
        for epoch in epochs_of(view, life, version, with_old=with_old)
    ]
    names = set(with_tallies(view, numbered=False).cache.used)
    found = (checkpoints.find(view, epoch, index) for epoch in epochs for index in range(len(epoch.segments)))
    return names | {name for name, checkpoint, valid in filter(None, found) if valid == len(checkpoint.digests)}
