"""Tell when a name was a MERGE table's. The log has its rows under that name, but they go to the tables beneath."""

from bisect import bisect_right, insort
from collections import defaultdict

from cdckit.sources.mysql import statements as st
from cdckit.sources.mysql.clauses import MoveRows, SetEngine
from cdckit.sources.mysql.definitions import TableName
from cdckit.sources.mysql.facts import DumpedShape, Facts, LoggedStatement

MERGE = "mrg_myisam"


def beneath(statement: st.CreateTable | st.AlterTable) -> tuple[TableName, ...]:
    return tuple(name for clause in statement.clauses if isinstance(clause, MoveRows) for name in clause.merged)


class Merges:
    """By the log's DDL or, before any, by what the server said. False if there never was one."""

    def __init__(self, facts: Facts) -> None:
        self._facts, self._any = facts, False
        self._turns: dict[str, list[tuple[int, bool]]] = defaultdict(list)
        everything: list[LoggedStatement | DumpedShape] = [*facts.statements, *facts.snapshots]
        for fact in sorted(everything, key=lambda fact: fact.seq):
            self.take(fact)

    def __bool__(self) -> bool:
        return self._any or bool(self._facts.merges)

    def holds(self, name: TableName, seq: int) -> bool:
        turns = self._turns.get(str(name).lower(), [])
        if count := bisect_right(turns, (seq, True)):
            return turns[count - 1][1]
        return name in self._facts.merges

    def take(self, fact: LoggedStatement | DumpedShape) -> None:
        if isinstance(fact, DumpedShape):
            self._turn(fact.name, fact.seq, False)
        elif isinstance(statement := fact.statement, st.RenameTables):
            moved: dict[TableName, bool] = {}
            for old, new in statement.pairs:
                moved[new] = moved.pop(old, self.holds(old, fact.seq))
            for name, merges in moved.items():
                self._turn(name, fact.seq, merges)
        elif isinstance(statement, st.CreateTable | st.AlterTable) and not fact.failed:
            if isinstance(statement, st.AlterTable):
                name, was = statement.new_name or statement.name, self.holds(statement.name, fact.seq)
            elif statement.if_not_exists and not fact.took_effect and self.holds(statement.name, fact.seq):
                return
            else:
                name, was = statement.name, bool(statement.like and self.holds(statement.like, fact.seq))
            engines = [clause.engine for clause in statement.clauses if isinstance(clause, SetEngine)]
            self._turn(name, fact.seq, engines[-1] == MERGE if engines else was)

    def _turn(self, name: TableName, seq: int, merges: bool) -> None:
        insort(self._turns[str(name).lower()], (seq, merges))
        self._any |= merges
