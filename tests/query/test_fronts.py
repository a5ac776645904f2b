"""The short cuts to a first page and to one row give just what the whole answer has."""

from random import Random

import pytest

from cdckit.query.diff import fronts_of_diff
from cdckit.query.fronts import fronts_of_state

KEYS = {"id INT": str, "id VARCHAR(9)": "'é{}'".format, "id VARBINARY(9)": "x'f{:03x}'".format}
EDITS = ["ADD c INT DEFAULT 3 FIRST", "MODIFY n BIGINT", "RENAME COLUMN c TO d", "ADD e TIME", "DROP d"]


def churn(script, chance, key):
    """Rows are written, moved to other keys, deleted and inserted again. Yield the position after each round."""
    for edit in EDITS:
        statements = [f"ALTER TABLE t {edit}"]
        for _ in range(25):
            one, other = (key(chance.randrange(15)) for _ in range(2))
            n, part = chance.choice(["NULL", 1, 2]), chance.randrange(2)
            choices = [f"REPLACE INTO t (id, part, n) VALUES ({one}, {part}, {n})"] * 4
            choices += [f"DELETE FROM t WHERE id = {one}", f"UPDATE IGNORE t SET id = {other} WHERE id = {one}"]
            statements.append(chance.choice([*choices, f"UPDATE t SET n = {n} WHERE id < {one}"]))
        yield script.run(*statements)
        script.rotate()


@pytest.mark.parametrize(("seed", "column"), [*enumerate(KEYS)])
def test_fronts_are_the_first_rows_of_the_whole(seed, column, script, store, monkeypatch):
    def front(sql):
        return table._view().relation(sql).order("id, part").fetchall()

    def whole(result):
        return result.relation.order("id, part").fetchall()

    def check():
        seen = []
        for start, end in ((0, 2), (1, 4), (3, 4)):
            rows = whole(table.diff(points[start], points[end]))
            fronts = [*map(front, fronts_of_diff(table._view(), "db.t", points[start], points[end]))]
            seen += fronts
            assert fronts == [rows[: len(each)] for each in fronts]
        assert any(seen)

    monkeypatch.setattr("cdckit.query.optimize.SMALLEST_RUN", 5)
    monkeypatch.setattr("cdckit.query.fronts._RECENT_ROWS", 12)
    monkeypatch.setattr("cdckit.query.diff._PROBED_ROWS", (2, 8))
    monkeypatch.setattr("cdckit.query.diff._PROBED_CHANGES", (2, 15))
    script.run(f"CREATE TABLE t ({column}, part INT, n INT, PRIMARY KEY (id, part))")
    script.run(f"SET binlog_row_image = {'MINIMAL' if seed == 1 else 'FULL'}")
    points = list(churn(script, Random(seed), KEYS[column]))
    for log in Random(seed).sample(logs := script.logs(), len(logs)):
        store.capture(log)
    table = store.table("t")
    for point in points:
        [found] = map(front, fronts_of_state(table._view(), "db.t", point, 5))
        assert found
        assert found == whole(table.as_of(point))[: len(found)]
    for row in table.as_of().arrow().to_pylist()[:3]:
        blamed = {name: value for name, value, *_ in table.blame((row["id"], row["part"])).fetchall()}
        assert blamed["n"] == (row["n"] and str(row["n"]))
    check()
    assert store.optimize().checkpoints
    check()
