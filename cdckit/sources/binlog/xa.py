"""XA transactions log their rows when they are prepared, and count from their XA COMMIT, which may be files later."""

from collections import defaultdict

import numpy as np

from cdckit.model.points import OFFSET_BITS
from cdckit.sources.binlog.events import Records
from cdckit.sources.binlog.parcels import Parcel, Spool
from cdckit.sources.binlog.scan import TRANSACTION, Scanner
from cdckit.sources.binlog.sink import Sink
from cdckit.sources.binlog.state import Outcome, Prepared, State


class Waiting:
    def __init__(self, state: State, sink: Sink, scanner: Scanner) -> None:
        self._state, self._sink, self._scanner = state, sink, scanner
        self._prepared: dict[str, list[tuple[int, Spool]]] = defaultdict(list)

    def prepare(self, xid: str, commit: int, rows: Spool) -> None:
        self._prepared[xid].append((commit, rows))

    def settle(self, xid: str, txns: Records, *, committed: bool) -> None:
        self._load()
        end = int(txns["commit"][0])
        prepared_at = self._release(xid, txns, committed)
        if prepared_at is None or prepared_at >> OFFSET_BITS != end >> OFFSET_BITS:
            # The other file may yet arrive, or be read again for more tables.
            ts, origin, number = (int(txns[name][0]) for name in ("ts", "origin", "number"))
            outcome = Outcome(xid, committed, end, ts, self._scanner.prefixes[origin], number)
            if outcome not in self._state.outcomes:
                self._state.outcomes.append(outcome)
            self._state.outcomes[self._state.outcomes.index(outcome)].found |= prepared_at is not None

    def save(self) -> None:
        """Settle what was prepared in files that came after their outcome's, and keep the rest in the state."""
        self._load()
        for outcome in sorted(self._state.outcomes, key=lambda outcome: outcome.commit):
            if outcome.xid in self._prepared:
                txns = np.zeros(1, TRANSACTION)
                txns["commit"], txns["ts"], txns["number"] = outcome.commit, outcome.ts, outcome.number
                txns["origin"] = self._scanner.origin_of(outcome.prefix)
                self._sink.flush()
                outcome.found |= self._release(outcome.xid, txns, outcome.committed) is not None
        self._state.prepared = [
            Prepared(xid, commit, [parcel.to_bytes() for parcel in rows.drain()])
            for xid, waiting in self._prepared.items()
            for commit, rows in waiting
        ]
        self._prepared.clear()

    def _load(self) -> None:
        for prepared in self._state.prepared:
            rows = Spool()
            for data, entries in prepared.parcels:
                rows.add(Parcel.from_bytes(data, entries))
            self.prepare(prepared.xid, prepared.commit, rows)
        self._state.prepared = []

    def _release(self, xid: str, txns: Records, committed: bool) -> int | None:
        """Return where the rows were prepared, if they were found."""
        end, prepared_at = int(txns["commit"][0]), None
        for commit, rows in self._prepared.pop(xid, []):
            if commit < end and self._nothing_between(xid, commit, end):
                prepared_at = commit
                for parcel in rows.drain() if committed else ():
                    self._sink.add(parcel.stamped(txns, 0))
            else:
                self.prepare(xid, commit, rows)
        return prepared_at

    def _nothing_between(self, xid: str, prepared_at: int, end: int) -> bool:
        """Ids are reused, so a gap or another outcome between the two means that this one may be for other rows."""
        first, last = prepared_at >> OFFSET_BITS, end >> OFFSET_BITS
        others = (other for other in self._state.outcomes if other.xid == xid and prepared_at < other.commit < end)
        return first == last or (self._state.unbroken(first, last) and not any(others))
