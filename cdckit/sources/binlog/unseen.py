"""The stretches of a log in which tables may have changed unseen."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from cdckit.model.points import file_commit, show_position
from cdckit.model.selection import Selection
from cdckit.model.timeline import Source, end_of, seq_of
from cdckit.sources.binlog.state import EVERYTHING, State
from cdckit.sources.mysql.facts import Blind


def blind_stretches(source: Source, state: State, numbers: Iterable[int]) -> list[Blind]:
    """What was left out is listed only for the files of these numbers."""
    return [*_missing(source, state), *_left_out(state, numbers)]


def _missing(source: Source, state: State) -> Iterator[Blind]:
    spans = state.spans()
    for earlier, later in pairwise(spans):
        first, last = (show_position(source, seq) for seq in (earlier.end, later.start))
        cause = f"the log is missing between {first} and {last}"
        yield Blind(earlier.end + 1, later.start, cause, "Capture the missing files, or whole copies of cut ones.")
    for seq in state.facts.incidents:
        yield Blind(seq, seq, "the server logged an incident: it lost changes that it should have logged", "")
    for outcome in (outcome for outcome in state.outcomes if outcome.committed and not outcome.found):
        seq, cause = seq_of(outcome.commit), "an XA transaction committed whose rows are in a file that is missing"
        start = max(span.start for span in spans if span.start <= seq)
        yield Blind(seq, seq, cause, "Capture the earlier binlogs.", lambda name: True, older_than=start)


def _left_out(state: State, numbers: Iterable[int]) -> list[Blind]:
    """Files that were read alike make one stretch, as a follower may go through thousands."""
    stretches: list[Blind] = []
    before: object = None
    for number in sorted(numbers):
        file = state.files[number]
        ends = sorted({0, *(edge for reading in file.readings for edge in (reading.start, reading.end))})
        for start, end in pairwise(ends):
            taken = [reading.selection for reading in file.readings if reading.start < end <= reading.end]
            until = end_of(file_commit(number, end))
            if EVERYTHING in taken:
                before = None
                continue
            if before == (number, taken, file.removals):
                stretches[-1] = replace(stretches[-1], until=until)
            else:
                stretches.append(_hiding(seq_of(file_commit(number, start + 1)), until, taken, file.removals))
            before = number + 1, taken, file.removals
    return stretches


def _hiding(seq: int, until: int, taken: list[Selection], removals: set[str]) -> Blind:
    return Blind(
        seq,
        until,
        "include or exclude left it out of a capture",
        "Capture those files again with this table included.",
        lambda name: not any(selection.takes(str(name)) for selection in taken),
        frozenset(removals),
    )
