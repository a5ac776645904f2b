"""A model table's messages are shuffled, repeated and split over captures. `as_of` must agree with the model."""

import json
import random
from collections import Counter
from decimal import Decimal

import pytest

import cdckit
from tests.feeds.writing import event, hlc, in_mysql, in_postgres, keyed, moment, rows

FAMILIES = {"main": ["name"], "money": ["price", "stock"], "notes": ["note"]}
SECONDS, KEYS = 24, 14
UNAVAILABLE = "__debezium_unavailable_value"


def value(chance, column, second):
    """Types show late: a price is whole at first, and a note is NULL."""
    if chance.random() < 0.3 or (column == "note" and second < 6):
        return None
    if column == "price":
        return chance.randrange(100) + (0.25 if second > SECONDS // 2 else 0)
    return chance.randrange(2**62) if column in ("stock", "extra") else chance.choice(["2026-01-05", 'é\t"x"', "", "7"])


def history(chance, alters):
    """For each second, the transaction's changes and the table after it. The second of an ALTER rewrites every row."""
    table, columns = {}, ["name", "price", "stock", "note"]
    for second in range(1, SECONDS + 1):
        before = table
        if second in alters:
            columns = [c for c in columns if c != "extra"] if "extra" in columns else [*columns, "extra"]
            table = {id: {"id": id} | {c: row.get(c) for c in columns} for id, row in before.items()}
        else:
            table = dict(before)
            for id in chance.sample(range(KEYS), KEYS if second == 1 else chance.randint(1, 5)):
                assigned = chance.sample(columns, 2) if id in table else columns
                table[id] = table.get(id, {"id": id}) | {c: value(chance, c, second) for c in assigned}
                if id in before and id and chance.random() < 0.25:
                    del table[id]
        changed = [id for id in {*before, *table} if before.get(id) is not table.get(id)]
        yield second, [(id, before.get(id), table.get(id)) for id in changed], table


def changefeed(steps, families, diff):
    def part(row, family):
        names = ["id", *families[family], "extra"] if family == next(iter(families)) else families[family]
        cells = row and {name: row[name] for name in sorted(names) if name in row}
        return cells if cells and ("id" in cells or any(cell is not None for cell in cells.values())) else None

    for second, changes, _ in steps:
        for (id, old, new), family in ((change, family) for change in changes for family in families):
            if part(old, family) != part(new, family) or new is None:
                topic = f"d.public.t.{family}" if family else "d.public.t"
                found = {"after": part(new, family), "key": [id], "topic": topic, "updated": hlc(second, second % 2)}
                yield json.dumps(found | ({"before": part(old, family)} if diff else {}))


def debezium(steps, flavour):
    place = 100
    for second, changes, _ in steps:
        previous = place
        for id, old, new in changes:
            op, place = "r" if second == 1 else "c" if old is None else "u" if new else "d", place + 8 * (second > 1)
            marker = {"snapshot": "true" if op == "r" else "false"}
            if flavour == "keyless":
                yield json.dumps(event(op, old, new, in_mysql(second, place, **marker), ts_us=place * 100 + id))
                continue
            if op == "u" and new["note"] and new["note"] == old["note"]:
                new = new | {"note": UNAVAILABLE}
            old = dict.fromkeys(old) | {"id": id, "name": ""} if op == "d" else None
            source = in_postgres(second, previous if second > 2 else None, place, **marker)
            if flavour == "old postgres":
                del source["sequence"]
            yield keyed({"id": id}, event(op, old, new, source))
        place += 8


def capture_in_pieces(store, lines, chance, save, distinct=False):
    lines = lines + ([] if distinct else chance.sample(lines, len(lines) // 3))
    chance.shuffle(lines)
    cuts = sorted([0, len(lines), *chance.sample(range(1, len(lines)), 2), chance.randint(1, 3)])
    pieces = [lines[start:stop] for start, stop in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
    for piece in [*pieces, chance.choice(pieces)]:
        store.capture(save(piece))


def exact(found):
    return Counter(
        tuple(
            (name, Decimal(str(cell)) if name == "price" and cell is not None else cell)
            for name, cell in sorted(row.items())
        )
        for row in found
    )


def check(store, table, steps, lines, chance, save, tmp_path):
    for second, _, expected in [*chance.sample(steps, 5), steps[-1]]:
        assert exact(rows(store, table, moment(second))) == exact(expected.values()), f"at second {second}"
    with cdckit.open(tmp_path / "in order") as plain:
        plain.capture(save(lines))
        assert plain.table(table).schema == store.table(table).schema
        in_order, shuffled = (each.table(table).changes().arrow().to_pylist() for each in (plain, store))
        for one, other in zip(in_order, shuffled, strict=True):
            assert one == other


@pytest.mark.parametrize("seed", range(8))
def test_changefeed(seed, store, save, tmp_path, small_parts):
    chance = random.Random(seed)
    steps = list(history(chance, {9, 17} if seed & 4 else ()))
    families = FAMILIES if seed & 1 else {"": [name for names in FAMILIES.values() for name in names]}
    lines = list(changefeed(steps, families, diff=seed & 2))
    capture_in_pieces(store, lines, chance, save)
    check(store, "d.public.t", steps, lines, chance, save, tmp_path)


@pytest.mark.parametrize("seed", range(2))
def test_families_before_and_after_checkpoints(seed, store, save, small_parts, monkeypatch):
    """Later messages are joined onto a checkpoint's rows."""
    monkeypatch.setattr("cdckit.query.optimize.SMALLEST_RUN", 10)
    monkeypatch.setattr("cdckit.query.mapped.BLOCK_ROWS", 4)
    monkeypatch.setattr("cdckit.store.compaction._FULL_ROWS", 1)
    steps = list(history(random.Random(seed), ()))
    lines = list(changefeed(steps, FAMILIES, diff=seed))
    store.capture(save(lines[: len(lines) * 2 // 3]))
    held = store.tables()
    assert store.optimize().checkpoints
    store.capture(save(lines))
    for second, _, expected in steps:
        state = store.table("d.public.t").as_of(moment(second))
        for found in (state.arrow(), state.relation.to_arrow_table()):
            assert exact(found.to_pylist()) == exact(expected.values()), f"at second {second}"
    assert held.fetchall() and list(store.path.glob("resolved/mapped*.arrow"))


@pytest.mark.parametrize("seed", range(4))
def test_families_joined_in_the_query_agree_with_resolved_ones(seed, store, save, small_parts, monkeypatch):
    """Keys are text, and one is NULL. Messages come late, and some follow ones that are resolved."""

    def states():
        seconds = [second for second, _, _ in steps[::3]]
        return [exact(rows(store, "d.public.t", moment(second))) for second in (*seconds, SECONDS)]

    def rekeyed(line):
        message = json.loads(line)
        key = f"é{message['key'][0]}" if message["key"] != [3] else None
        images = {side: row | {"id": key} for side in ("before", "after") if "id" in (row := message.get(side) or {})}
        return json.dumps(message | images | {"key": [key]})

    monkeypatch.setattr("cdckit.store.compaction._FULL_ROWS", 1)
    chance = random.Random(seed)
    steps = list(history(chance, {9, 17} if seed & 1 else ()))
    lines = [*map(rekeyed, changefeed(steps, FAMILIES, diff=seed & 2))]
    middle = len(lines) // 2
    capture_in_pieces(store, lines[:middle], chance, save)
    assert rows(store, "d.public.t", moment(2))
    assert not list(store.path.glob("resolved/*"))
    if seed < 3:
        assert store.table("d.public.t").changes().fetchall()
    capture_in_pieces(store, lines[middle:], chance, save)
    joined = states()
    monkeypatch.setattr("cdckit.query.resolved.joinable", lambda *_: 0)
    assert joined == states()
    assert joined[-1].total() == len(steps[-1][2])


@pytest.mark.parametrize("flavour", ["keyless", "postgres", "old postgres"])
@pytest.mark.parametrize("seed", range(2))
def test_debezium(flavour, seed, store, save, tmp_path, small_parts):
    chance = random.Random(f"{flavour} {seed}")
    steps = list(history(chance, {9, 17} if seed & 1 and flavour != "keyless" else ()))
    lines = list(debezium(steps, flavour))
    capture_in_pieces(store, lines, chance, save, distinct=flavour == "keyless")
    check(store, "d.t", steps, lines, chance, save, tmp_path)
