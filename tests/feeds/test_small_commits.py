"""A capture that follows makes many small commits. They must add up to one large one, and each must stay small."""

import random

import pytest

import cdckit
from cdckit.model.summary import Summary
from cdckit.sources.capture import capture_files
from cdckit.sources.feeds.capture import FeedCapture
from cdckit.sources.files import find_files
from cdckit.sources.options import Options
from cdckit.store.catalog import Catalog
from cdckit.store.compaction import compact
from cdckit.store.writer import Writer
from tests.feeds.test_random_feeds import FAMILIES, changefeed, debezium, exact, history
from tests.feeds.writing import START, event, hlc, in_mysql, in_postgres, keyed, message, moment, ops, rows


@pytest.fixture
def follow(store, tmp_path, monkeypatch):
    """Commits a file, as a capture that follows does."""
    monkeypatch.setattr("cdckit.sources.feeds.tables.CROWDED", 8)
    with Writer(Catalog(store.path)) as writer:
        feed = FeedCapture(writer, Options(), live=True)

        def follow(path):
            capture_files(writer, find_files([path], tmp_path), Options(), Summary(), feed)
            if follow.compacts:
                compact(writer, gradually=True)

        follow.writer, follow.compacts = writer, True
        yield follow


@pytest.mark.parametrize("flavour", ["changefeed", "families", "postgres", "keyless"])
def test_batches_that_are_late_and_repeated(flavour, store, save, follow):
    chance = random.Random(flavour)
    steps = list(history(chance, {9} if flavour == "changefeed" else ()))
    families = FAMILIES if flavour == "families" else {"": [name for names in FAMILIES.values() for name in names]}
    is_changefeed = flavour in ("changefeed", "families")
    lines = list(changefeed(steps, families, diff=True) if is_changefeed else debezium(steps, flavour))
    sent = [(n + chance.random() * 15, line) for n, line in enumerate(lines) for _ in range(chance.choice([1, 1, 2]))]
    sent = [line for _, line in sorted(sent)]
    sent = list(dict.fromkeys(sent)) if flavour == "keyless" else sent
    for start in range(0, len(sent), 7):
        follow(save(sent[start : start + 7]))
    table = "d.public.t" if is_changefeed else "d.t"
    for second, _, expected in [steps[0], *chance.sample(steps, 2), steps[-1]]:
        assert exact(rows(store, table, moment(second))) == exact(expected.values())
    assert ops(store, table).total() == len(lines)


def test_a_commit_costs_only_its_own_rows(store, save, follow, monkeypatch):
    def change(second, id, old):
        return message(second, id, {"id": id, "v": second}, before=old and {"id": id, "v": old})

    follow.compacts, handled, read = False, [], Writer.read
    monkeypatch.setattr(Writer, "read", lambda *given: handled.append(given[1].rows) or read(*given))
    ids = random.Random(0).sample(range(200), 200)
    scan = [[change(1, id, None) for id in ids[max(start - 2, 0) : start + 20]] for start in range(0, 200, 20)]
    overlapping = [[change(2 * n + late, ids[4 * n + late], 1) for late in range(4)] for n in range(1, 21)]
    costly = 0
    for batch in [*scan, *overlapping]:
        handled.clear()
        follow(save(batch))
        costly += sum(handled) > 40
    assert costly == 2  # the first that needs a search, and the one that puts the scan in order
    assert (len(rows(store, "t")), ops(store, "t")) == (200, {"insert": 200, "update": 80})


@pytest.mark.parametrize("slots", [2, 1000], ids=["on disk", "in memory"])
def test_a_row_that_was_never_shown_is_noticed_however_late(slots, store, save, follow, monkeypatch):
    monkeypatch.setattr("cdckit.sources.feeds.strangers._SLOTS_IN_MEMORY", slots)
    for second in range(2, 9):
        follow(save([message(second, second, {"id": second}, before={"id": second} if second == 8 else None)]))
    with pytest.raises(cdckit.IncompleteHistory, match="never showed"):
        rows(store, "t")
    follow(save([message(1, 8, {"id": 8}, before=None)]))
    assert len(rows(store, "t")) == 7
    follow(save([message(4, 6, None, before={"id": 6})]))
    with pytest.raises(cdckit.IncompleteHistory, match="never showed"):
        rows(store, "t")


def test_what_is_saved_with_each_commit_does_not_grow(store, tmp_path, follow):
    sizes, catalog = [], follow.writer.catalog
    for n in range(100, 130):
        with (path := tmp_path / f"{n % 2}.ndjson").open("a") as file:
            print(
                keyed({"id": 1}, event("u" if n > 100 else "c", None, {"id": 1}, in_postgres(n, n * 8 - 1, n * 8))),
                file=file,
            )
        follow(path)
        sizes.append(len(f"{catalog.state(1)} {catalog.bookmarks('')} {catalog.contents().sources}"))
    assert sizes[-1] < sizes[3] + 20
    assert len(follow.writer.segments(1)) < 8


def test_a_heartbeat_before_any_event_counts(store, save):
    store.capture(save([{"ts_ms": (START + 900) * 1000}]))
    store.capture(save([event("c", None, {"id": 1}, in_mysql(1, 100))]))
    assert rows(store, "d.t", moment(900)) == [{"id": 1}]


def flat(second, id):
    return keyed(
        {"id": id},
        {"id": id, "__op": "c", "__table": "t", "__lsn": second * 8, "__source_ts_ms": (START + second) * 1000},
    )


def test_a_repeated_tombstone_counts_once(store, save):
    tombstone = keyed({"id": 1}, None)
    for lines in ([flat(1, 1), flat(2, 2)], [tombstone], [flat(3, 3)], [tombstone], [tombstone, flat(4, 1)]):
        store.capture(save(lines))
    assert (ops(store, "t")["delete"], len(rows(store, "t"))) == (1, 3)
    with pytest.raises(cdckit.BadInput, match="line 1: this tombstone may delete a row that was inserted again"):
        store.capture(save([tombstone]))
    assert len(rows(store, "t")) == 3
    store.capture(save([flat(5, 5), tombstone]))
    assert (ops(store, "t")["delete"], len(rows(store, "t"))) == (2, 3)


@pytest.mark.parametrize("files", [1, 2])
def test_a_tombstone_that_comes_again_with_the_insert_after_it(files, store, save):
    tombstone = keyed({"id": 1}, None)
    first, again = [flat(1, 1), tombstone, flat(2, 1)], [tombstone, flat(2, 1)]
    store.capture([save(first + again)] if files == 1 else [save(first), save(again)])
    assert (ops(store, "t")["delete"], rows(store, "t")) == (1, [{"id": 1}])


def test_a_followed_file_may_delete_a_key_twice(store, tmp_path, follow):
    for line in (flat(1, 1), keyed({"id": 1}, None), flat(2, 1), keyed({"id": 1}, None)):
        with (tmp_path / "feed.txt").open("a") as file:
            print(line, file=file)
        follow(tmp_path / "feed.txt")
    assert (ops(store, "t")["delete"], rows(store, "t")) == (2, [])


@pytest.mark.parametrize("ending", [[{"resolved": hlc(2)}], [message(2 + n, n, {"id": n}, "u") for n in range(16)]])
def test_a_followed_scan_ends_in_the_order_of_one_capture(ending, store, save, follow, tmp_path):
    scan = [message(1, id, {"id": id}) for id in random.Random(0).sample(range(60), 60)]
    for batch in [scan[:20], scan[20:40], scan[40:], *([each] for each in ending)]:
        follow(save(batch))
    with cdckit.open(tmp_path / "bulk") as bulk:
        bulk.capture(save(scan))
        assert store.table("t").changes().fetchall() == bulk.table("t").changes().fetchall()


def test_a_tombstone_that_came_alone_moves_to_its_row(store, save):
    lines = [
        f"Partition:0\tOffset:{n}\t{line}" for n, line in enumerate([flat(1, 1), keyed({"id": 1}, None), flat(2, 2)])
    ]
    for part in (lines[::2], lines[1:2], lines):
        store.capture(save(part))
    assert store.table("t").changes().arrow()["_op"].to_pylist() == ["insert", "delete", "insert"]
    assert rows(store, "t") == [{"id": 2}]
