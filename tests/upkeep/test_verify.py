"""`verify()` finds damaged files, and changes that do not follow from the ones before."""

import shutil

import pytest

from tests.feeds.writing import message


def flip(path, other):
    content = bytearray(path.read_bytes())
    content[len(content) // 4] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage", [flip, lambda path, other: path.unlink(), lambda path, other: shutil.copy(other, path)]
)
def test_a_damaged_file_is_named(copied_shop, damage):
    *_, other, path = sorted(copied_shop.path.glob("events/*"), key=lambda path: path.stat().st_size)
    damage(path, other)
    assert [check.name for check in copied_shop.verify().failed] == [f"events/{path.name}"]


def test_the_first_change_after_an_unlogged_write_is_named(script):
    tables = ("edited", "removed", "added", "keyless", "sound")
    for table in tables:
        script.run(f"CREATE TABLE {table} (id INT {'' if table == 'keyless' else 'PRIMARY KEY'}, v INT, w INT)")
        script.run(f"INSERT INTO {table} VALUES (1, 10, 0), (2, 20, 0)", f"ALTER TABLE {table} ADD x INT DEFAULT 1")
    script.run("SET sql_log_bin = 0", "UPDATE edited SET v = v + 1", "UPDATE keyless SET v = 0 WHERE id = 2")
    script.run("DELETE FROM removed", "INSERT INTO added VALUES (3, 0, 0, 0)", "SET sql_log_bin = 1")
    position = script.run("UPDATE edited SET w = 1")
    script.run(
        "INSERT INTO removed VALUES (1, 0, 0, 0)",
        "DELETE FROM added",
        "UPDATE keyless SET w = 1",
        "UPDATE sound SET w = 1",
    )
    script.run("ALTER TABLE edited DROP v")
    store = script.captured()
    found = {check.name: check.found for check in store.verify().failed}
    assert found.keys() == {f"db.{table}" for table in tables[:4]}
    assert position in found["db.edited"]
    assert "at id = 1, its before-image has v = 11, but the row had 10. 1 later" in found["db.edited"]
    assert "there already" in found["db.removed"] and "at id = 3, there was no such row" in found["db.added"]
    assert "no row was like its before-image." in found["db.keyless"]
    assert store.verify(include="sound").ok


def test_a_lost_message_shows_in_the_next_ones_before(store, save):
    one, two, three = ({"id": 1, "v": v} for v in (1, 2, 3))
    store.capture(save([message(1, 1, one, before=None), message(3, 1, three, before=two)]))
    assert "has v = 2, but the row had 1" in str(store.verify())
    store.capture(save([message(2, 1, two, before=one)]))
    assert store.verify().ok
